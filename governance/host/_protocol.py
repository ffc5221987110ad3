"""One request, as a line of JSON, and its answer, as frames."""

import json
import struct
from dataclasses import dataclass
from enum import IntEnum

KEY_FILE = "helper.key"
SHORTEST_KEY = 32
MOST_REQUEST_BYTES = 256 * 1024
MOST_WORDS = 1200
# A frame's kind, and the length of what follows.
HEADER = struct.Struct("!BI")


class Refused(Exception):
    """The helper will not do it, or cannot be reached. The message is a sentence."""


class Frame(IntEnum):
    OUTPUT = 1
    ERRORS = 2
    EXIT = 3
    REFUSAL = 4
    DEFINITIONS = 5


@dataclass(frozen=True)
class Request:
    """Without `read`, it asks for the definitions. It never holds a path to run, an environment or a folder."""

    key: str
    read: str = ""
    digest: str = ""
    argv: tuple[str, ...] = ()
    # Send errors as output, which keeps the two in their order.
    merged: bool = False


def parse_request(line: bytes) -> Request:
    if len(line) > MOST_REQUEST_BYTES:
        raise Refused(f"A request may be {MOST_REQUEST_BYTES // 1024} KiB at most.")
    try:
        request = Request(**json.loads(line.decode()))
    except (ValueError, TypeError, RecursionError):
        raise Refused("A request is a JSON object of key, read, digest, argv and merged.") from None
    argv: object = request.argv
    if not isinstance(argv, list | tuple) or len(argv) > MOST_WORDS:
        raise Refused(f"argv must be a list of {MOST_WORDS:,} words at most.")
    if not all(map(_is_text, [request.key, request.read, request.digest, *argv])):
        raise Refused("A request's words must be text, without NUL.")
    return Request(request.key, request.read, request.digest, tuple(argv), request.merged is True)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not any(each == "\0" or "\ud800" <= each <= "\udfff" for each in value)


def frame(kind: Frame, content: bytes) -> bytes:
    return HEADER.pack(kind, len(content)) + content
