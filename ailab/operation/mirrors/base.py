import json
import os
import time
from pathlib import Path
from typing import ClassVar

from django.conf import settings

from ailab.core.audit import SYSTEM, Event, audit, audited
from ailab.core.storage import files
from governance.models import MirrorState


def json_line(value: object) -> bytes:
    """One line to any reader, also to those that end lines at Unicode's other separators."""
    text = json.dumps(value, ensure_ascii=False)
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return f"{text}\n".encode()


def fingerprint(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


class Mirror:
    name: ClassVar[str]

    def __init__(self, state: MirrorState | None = None) -> None:
        self.path: Path = settings.AILAB.mirrors / self.name
        self.state = state or MirrorState.objects.filter(name=self.name).first() or MirrorState(self.name)

    @property
    def is_untouched(self) -> bool:
        try:
            return fingerprint(self.path.stat()) == self.state.fingerprint
        except FileNotFoundError:
            return False

    @property
    def remembered_size(self) -> int:
        return int(self.state.fingerprint.partition(":")[0])

    def remember(self, seq: int, written: os.stat_result, *, healed: str = "") -> None:
        """`written` is the file as the write left it. A second look would miss a deletion in between."""
        self.state.seq, self.state.fingerprint = seq, fingerprint(written)
        if not healed:
            self.state.save()
            return
        with audited():
            self.state.save()
            audit(Event.MIRROR_HEALED, actor=SYSTEM, name=self.name, how=healed)

    def set_aside(self) -> Path:
        return self.path.rename(self.path.with_name(f"{self.name}.{time.time_ns()}.kept"))

    def rotate_if_large(self) -> None:
        """After a crash halfway the file is missing, and is written again from the database."""
        keep = settings.AILAB.keep
        if not keep.mirror_mb or self.state.problem or not self.is_untouched:
            return
        if self.remembered_size < keep.mirror_mb * 1_000_000:
            return
        self.path.rename(self.path.with_name(f"{self.name}.{self.state.seq:012d}"))
        self.state.rotated_at = self.state.seq
        self.remember(self.state.seq, files.replace(self.path, []))
        for older in self.rotated()[: -keep.mirror_files]:
            older.unlink()

    def rotated(self) -> list[Path]:
        """The oldest first."""
        return sorted(self.path.parent.glob(f"{self.name}.{'[0-9]' * 12}"))
