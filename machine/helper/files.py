"""Reads and changes files for root, in folders that others may control. No link is ever followed."""

import errno
import grp
import hashlib
import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ailab.core.text.phrases import Phrase
from machine.helper.protocol import Refused

MOST_BYTES = 256 * 1024
_CAREFULLY = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


@dataclass(frozen=True)
class Version:
    """A file at one time. `content` is None where only owner and mode count, and `mode` is 0 for no file."""

    path: str
    content: bytes | None = None
    uid: int = 0
    gid: int = 0
    mode: int = 0
    changed_at: float = field(default=0, compare=False)

    @property
    def digest(self) -> str:
        about = f"{self.path}\0{self.uid}\0{self.gid}\0{self.mode}\0{self.content is None}\0"
        return hashlib.sha256(about.encode() + (self.content or b"")).hexdigest()

    @property
    def owner(self) -> str:
        user, group = str(self.uid), str(self.gid)
        with suppress(KeyError):
            user = pwd.getpwuid(self.uid).pw_name
        with suppress(KeyError):
            group = grp.getgrgid(self.gid).gr_name
        return f"{user}:{group} {stat.S_IMODE(self.mode):04o}" if self.mode else ""


@contextmanager
def _descriptor(name: str, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(name, flags | _CAREFULLY, 0o600, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _folder_of(path: str) -> Iterator[int]:
    """Reached one part at a time. What goes wrong with the path, here or in the caller, is a refusal."""
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(_descriptor("/", os.O_PATH))
            for part in Path(path).parent.parts[1:]:
                folder = stack.enter_context(_descriptor(part, os.O_PATH | os.O_DIRECTORY, folder))
            yield stack.enter_context(_descriptor(".", os.O_RDONLY, folder))
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):
            raise Refused(
                Phrase("The path {} leads through a link, which the helper never follows.", path)
            ) from None
        raise Refused(f"The helper cannot use {path}: {error.strerror}.") from error


@contextmanager
def _acting_as(uid: int, gid: int) -> Iterator[None]:
    if os.geteuid() != 0 or uid == 0:
        yield
        return
    groups, own = os.getgroups(), os.getegid()
    os.setgroups([])
    os.setegid(gid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(own)
        os.setgroups(groups)


def _status(path: str, descriptor: int, *, or_folder: bool = False) -> os.stat_result:
    """A file with a second name may be anyone's, linked into a folder that someone else can write."""
    status = os.fstat(descriptor)
    if stat.S_ISLNK(status.st_mode):
        raise Refused(Phrase("The path {} leads through a link, which the helper never follows.", path))
    is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
    if not (is_plain or (or_folder and stat.S_ISDIR(status.st_mode))):
        raise Refused(Phrase("The path {} is not a regular file with a single name.", path))
    return status


def _again(descriptor: int) -> Path:
    """The very file that was checked, whatever its name leads to by now."""
    return Path(f"/proc/self/fd/{descriptor}")


def names_beside(path: str) -> list[str]:
    with _folder_of(path) as folder:
        return sorted(each.name for each in _again(folder).iterdir())


def read(path: str, *, content: bool) -> Version:
    with _folder_of(path) as folder, ExitStack() as stack:
        try:
            found = stack.enter_context(_descriptor(Path(path).name, os.O_PATH, folder))
        except FileNotFoundError:
            return Version(path, changed_at=os.fstat(folder).st_mtime)
        status, held = _status(path, found, or_folder=not content), None
        if content:
            with _acting_as(status.st_uid, status.st_gid), _again(found).open("rb") as file:
                held = file.read(MOST_BYTES + 1)
            if len(held) > MOST_BYTES:
                raise Refused(
                    Phrase(
                        "The file {} is larger than the {} KiB that are tracked.", path, MOST_BYTES // 1024
                    )
                )
        return Version(path, held, status.st_uid, status.st_gid, status.st_mode, status.st_ctime)


def write(version: Version) -> None:
    """Whenever this is cut short, the file is the old one or the new one."""
    name = Path(version.path).name
    with _folder_of(version.path) as folder:
        if not version.mode:
            os.unlink(name, dir_fd=folder)
        elif version.content is None:
            with _descriptor(name, os.O_PATH, folder) as found:
                _give_back(found, version)
        else:
            # A folder of root's may hold a user's file, which that user could not replace in one move.
            writer = version.uid if version.uid == os.fstat(folder).st_uid else 0
            with _acting_as(writer, version.gid):
                _replace(folder, name, version)
        os.fsync(folder)


def _give_back(found: int, version: Version) -> None:
    status = _status(version.path, found, or_folder=True)
    if stat.S_IFMT(status.st_mode) != stat.S_IFMT(version.mode):
        raise Refused(f"The path {version.path} has changed between a file and a folder.")
    # Anyone may have written what is in it now, so it must not become a program that runs as its owner.
    unsafe = stat.S_ISUID | stat.S_ISGID if stat.S_ISREG(status.st_mode) else 0
    os.chown(_again(found), version.uid, version.gid)
    _again(found).chmod(stat.S_IMODE(version.mode) & ~unsafe)


def _replace(folder: int, name: str, version: Version) -> None:
    draft = f".{name}.restoring"
    with suppress(FileNotFoundError):
        os.unlink(draft, dir_fd=folder)
    try:
        with _descriptor(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder) as descriptor:
            with open(descriptor, "wb", closefd=False) as file:
                file.write(version.content or b"")
            os.fchown(descriptor, version.uid, version.gid)
            os.fchmod(descriptor, stat.S_IMODE(version.mode))
            os.fsync(descriptor)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def empty(path: str) -> int:
    """In place, since its writer holds it open. Returns the bytes that it had."""
    with _folder_of(path) as folder, _descriptor(Path(path).name, os.O_PATH, folder) as found:
        status = _status(path, found)
        with _acting_as(status.st_uid, status.st_gid):
            os.truncate(_again(found), 0)
        return status.st_size
