import threading

from ailab.core.text.cleaning import storable
from ailab.core.text.redaction import redact

KEPT_AT_EACH_END = 32 * 1024
# How far a cut may move to fall between lines, so that it splits no secret.
LONGEST_PARTIAL_LINE = 4096


class Capture:
    """The start and the end of a stream, in bounded memory. Another thread may read it meanwhile."""

    def __init__(self) -> None:
        self.head = bytearray()
        self.tail = bytearray()
        self.size = 0
        self.lock = threading.Lock()

    def write(self, chunk: bytes) -> None:
        with self.lock:
            room = KEPT_AT_EACH_END - len(self.head)
            self.head += chunk[:room]
            self.tail += chunk[room:]
            del self.tail[:-KEPT_AT_EACH_END]
            self.size += len(chunk)

    def read(self) -> tuple[str, int]:
        """The text, with secrets masked, and how many bytes were dropped from its middle."""
        with self.lock:
            head, tail, size = bytes(self.head), bytes(self.tail), self.size
        if size == len(head) + len(tail):
            return clean(head + tail), 0
        # Each is cut at a line's end if one is near, and otherwise loses its longest partial line.
        head_end = head.rfind(b"\n", -LONGEST_PARTIAL_LINE)
        tail_start = tail.find(b"\n", 0, LONGEST_PARTIAL_LINE)
        head = head[: head_end + 1] if head_end >= 0 else head[:-LONGEST_PARTIAL_LINE]
        tail = tail[tail_start + 1 :] if tail_start >= 0 else tail[LONGEST_PARTIAL_LINE:]
        dropped = size - len(head) - len(tail)
        parts = [clean(head).removesuffix("\n"), f"[... {dropped} bytes dropped ...]", clean(tail)]
        return "\n".join(parts), dropped


def clean(data: bytes) -> str:
    return redact(storable(data.decode(errors="replace")))
