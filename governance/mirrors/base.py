import json
import time
from pathlib import Path
from typing import ClassVar

from django.conf import settings

from ailab.core.audit import SYSTEM, Event, audit
from governance.models import MirrorState


def json_line(value: object) -> bytes:
    """One line to any reader, also to those that end lines at Unicode's other separators."""
    text = json.dumps(value, ensure_ascii=False)
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return f"{text}\n".encode()


class Mirror:
    name: ClassVar[str]

    def __init__(self, state: MirrorState | None = None) -> None:
        self.path: Path = settings.AILAB.mirrors / self.name
        self.state = state or MirrorState.objects.filter(name=self.name).first() or MirrorState(self.name)

    @property
    def fingerprint(self) -> str:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return "missing"
        return f"{status.st_size}:{status.st_mtime_ns}"

    @property
    def is_untouched(self) -> bool:
        return self.fingerprint == self.state.fingerprint

    def remember(self, seq: int) -> None:
        self.state.seq, self.state.fingerprint = seq, self.fingerprint
        self.state.save()

    def report_healing(self, how: str) -> None:
        audit(Event.MIRROR_HEALED, actor=SYSTEM, name=self.name, how=how)

    def set_aside(self) -> Path:
        return self.path.rename(self.path.with_name(f"{self.name}.{time.time_ns()}.kept"))
