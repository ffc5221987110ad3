from enum import StrEnum


class Permission(StrEnum):
    """What a role can allow. Each value completes the sentence "This user may ..."."""

    READ_MODE = "read the mode"
    SWITCH_MODE = "switch the mode"
    PROPOSE = "check and propose commands"
    READ_COMMANDS = "read everyone's proposals"
    DECIDE = "approve and reject proposals"
    APPROVE_OWN = "approve their own proposals"
    READ_AUDIT = "read the audit trail"
    READ_MEMORY = "read memory and incidents"
    FORGET = "forget memories"
    RESOLVE = "resolve incidents and write their notes"
    CHAT = "chat with the assistant"
    READ_TRACES = "read chat traces"
    REPORT = "report incidents, history and memories"

    @property
    def codename(self) -> str:
        return self.name.lower()

    @property
    def label(self) -> str:
        return f"core.{self.codename}"
