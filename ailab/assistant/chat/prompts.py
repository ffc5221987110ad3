"""The one system message. It stays byte for byte the same while the mode does, for prefix caches."""

from ailab.assistant.content.personas import DEFAULT, Persona, personas
from modes.rules import Mode

DUTIES = {
    Mode.READONLY: "Read, analyse and diagnose. Nothing can be proposed or run.",
    Mode.PLAN: "Diagnose and write plans. Commands can be proposed, but none runs in this mode.",
    Mode.BUILD: "Prepare scripts and workspace files, as proposals. None runs in this mode.",
    Mode.EXECUTE: "Propose commands. A person reviews each one before it runs.",
}
WITHOUT_TOOLS = (
    "You have no tools in this conversation. Never claim that you ran, checked or proposed anything. "
    "Write the command for the user instead."
)


def build_system_context(mode: Mode | str, persona: Persona | None = None) -> str:
    persona = persona or personas()[DEFAULT]
    if not persona.operates:
        return persona.system
    return f"{persona.system}\n\nThe mode is {mode}. {DUTIES[Mode(mode)]} Only a person can change the mode."


def tagged(tag: str, *parts: str) -> str:
    text = "\n".join(filter(None, parts))
    return f"<{tag}>\n{text}\n</{tag}>" if text else ""
