from enum import StrEnum

from ailab.core.text.phrases import Phrase


class Permission(StrEnum):
    """What a role can allow. Each value completes the sentence "This user may ..."."""

    READ_MODE = Phrase("read the mode")
    SWITCH_MODE = Phrase("switch the mode")
    PROPOSE = Phrase("check and propose commands")
    READ_COMMANDS = Phrase("read everyone's proposals")
    DECIDE = Phrase("approve and reject proposals")
    APPROVE_OWN = Phrase("approve their own proposals")
    READ_AUDIT = Phrase("read the audit trail")
    READ_MEMORY = Phrase("read memory and incidents")
    FORGET = Phrase("forget memories")
    RESOLVE = Phrase("resolve incidents and write their notes")
    CHAT = Phrase("chat with the assistant")
    READ_TRACES = Phrase("read chat traces")
    REPORT = Phrase("report incidents, history and memories")

    @property
    def codename(self) -> str:
        return self.name.lower()

    @property
    def label(self) -> str:
        return f"core.{self.codename}"
