"""File writes that survive a crash, and locks between processes."""

import fcntl
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def append(file: BinaryIO, chunks: Iterable[bytes]) -> None:
    file.writelines(chunks)
    sync(file)


@contextmanager
def draft_of(path: Path, chunks: Iterable[bytes]) -> Iterator[Path]:
    """A complete, private file beside `path`, removed afterwards unless it was renamed."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            append(file, chunks)
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


def replace(path: Path, chunks: Iterable[bytes]) -> None:
    with draft_of(path, chunks) as draft:
        draft.replace(path)


def create_once(path: Path, content: bytes) -> None:
    """Of several processes that race to create the file, one wins, and none sees half of it."""
    with draft_of(path, [content]) as draft, suppress(FileExistsError):
        path.hardlink_to(draft)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock that dies with its process. Without `wait`, a taken lock raises BlockingIOError."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def is_locked(path: Path) -> bool:
    try:
        with locked(path, wait=False):
            return False
    except BlockingIOError:
        return True
