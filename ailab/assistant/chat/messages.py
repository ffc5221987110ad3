"""A chat request's messages. Whatever is not understood here is passed on as it came."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ailab.core.errors import Invalid
from ailab.core.text.cleaning import fold

Message = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")
ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool", "function")
CHARACTERS_PER_TOKEN = 3.5
SPANISH = re.compile(
    r"\b(?:que|el|la|los|las|esta|estan|hay|como|por|del?|una?|en|es|se|hola|gracias|estado|algo)\b"
)
ENGLISH = re.compile(r"\b(?:the|is|are|what|how|why|my|of|to|in|on|it|and|hello|thanks|status|anything)\b")


def validate(messages: Any) -> list[Message]:
    if not isinstance(messages, list) or not messages:
        raise Invalid("messages: must be a list with at least one message.")
    for position, message in enumerate(messages):
        if not isinstance(message, dict) or message.get("role") not in ROLES:
            raise Invalid(f"messages[{position}].role: must be one of {', '.join(ROLES)}.")
        content = message.get("content")
        is_parts = isinstance(content, list) and all(map(is_part, content))
        if not (isinstance(content, str) or is_parts or (content is None and message["role"] != "user")):
            raise Invalid(f"messages[{position}].content: must be text, or a list of content parts.")
    if not any(message["role"] == "user" for message in messages):
        raise Invalid("messages: must include a message from the user.")
    return messages


def is_part(part: Any) -> bool:
    has_type = isinstance(part, dict) and isinstance(part.get("type"), str)
    return has_type and isinstance(part.get("text", None if part["type"] == "text" else ""), str)


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    return (
        content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)
    )


def rewrite(message: Message, change: Callable[[str], str]) -> Message:
    if isinstance(content := message["content"], str):
        return message | {"content": change(content)}
    return message | {
        "content": [part | {"text": change(part["text"])} if "text" in part else part for part in content]
    }


def prepend(message: Message, text: str) -> Message:
    if isinstance(content := message["content"], str):
        return message | {"content": f"{text}\n\n{content}"}
    return message | {"content": [{"type": "text", "text": text}, *content]}


def newest_user(messages: Sequence[Message]) -> int:
    return max(position for position, message in enumerate(messages) if message["role"] == "user")


def without_blocked(messages: Sequence[Message], is_blocked: Callable[[str], object]) -> Iterator[Message]:
    """A blocked message goes together with its answers, so that roles still alternate."""
    skipping = False
    for message in messages:
        if message["role"] == "user":
            skipping = bool(is_blocked(text_of(message)))
        if not skipping:
            yield message


def estimate_tokens(messages: Sequence[Message], tools: object) -> int:
    structures = [tools, *(message.get("tool_calls") for message in messages)]
    size = sum(len(text_of(message)) + 14 for message in messages)
    return round((size + sum(len(json.dumps(each)) for each in structures if each)) / CHARACTERS_PER_TOKEN)


def language_of(text: str, default: str) -> str:
    folded = fold(text[:500])
    spanish, english = len(SPANISH.findall(folded)), len(ENGLISH.findall(folded))
    if "¿" in text:
        spanish += 2
    if spanish == english:
        return default
    return "es" if spanish > english else "en"
