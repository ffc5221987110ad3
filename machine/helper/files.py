"""Reads files for root, in folders that others may control. No link is ever followed."""

import errno
import grp
import hashlib
import os
import pwd
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ailab.core.text.phrases import Phrase
from machine.helper.protocol import Refused

Value = TypeVar("Value")

MOST_BYTES = 256 * 1024
ACCESS_LISTS, LABEL = ("system.posix_acl_access", "system.posix_acl_default"), "security.selinux"
# The kernel derives the first two from the content, and the last gives a program powers.
_NEVER_KEPT = ("security.ima", "security.evm", "security.capability")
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
    # Extended attributes, in hexadecimal. None for a version that 0.2.0 kept, which noted none.
    attributes: dict[str, str] | None = field(default_factory=dict)

    @property
    def digest(self) -> str:
        about = f"{self.path}\0{self.uid}\0{self.gid}\0{self.mode}\0{self.content is None}"
        more = repr(sorted(self.attributes.items())) if self.attributes else ""
        return hashlib.sha256(f"{about}{more}\0".encode() + (self.content or b"")).hexdigest()

    @property
    def is_link(self) -> bool:
        """Its content is then where it points."""
        return stat.S_ISLNK(self.mode)

    @property
    def owner(self) -> str:
        """As `ls` does, it marks an access list with a plus."""
        user, group = str(self.uid), str(self.gid)
        with suppress(KeyError):
            user = pwd.getpwuid(self.uid).pw_name
        with suppress(KeyError):
            group = grp.getgrgid(self.gid).gr_name
        plus = "+" if ACCESS_LISTS[0] in (self.attributes or ()) else ""
        return f"{user}:{group} {stat.S_IMODE(self.mode):04o}{plus}" if self.mode else ""


def through_a_link(path: str) -> str:
    return Phrase("The path {} leads through a link, which the helper never follows.", path)


@contextmanager
def opened(name: str, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(name, flags | _CAREFULLY, 0o600, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def folder_of(path: str) -> Iterator[int]:
    """Reached one part at a time. What goes wrong with the path, here or in the caller, is a refusal."""
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(opened("/", os.O_PATH))
            for part in Path(path).parent.parts[1:]:
                folder = stack.enter_context(opened(part, os.O_PATH | os.O_DIRECTORY, folder))
            yield stack.enter_context(opened(".", os.O_RDONLY, folder))
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):
            raise Refused(through_a_link(path)) from None
        raise Refused(f"The helper cannot use {path}: {error.strerror}.") from error


@contextmanager
def acting_as(uid: int, gid: int) -> Iterator[None]:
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


def as_owner(status: os.stat_result, act: Callable[[], Value]) -> Value:
    """A network disk may admit only the owner. Where the owner has locked themselves out, root does it."""
    with suppress(PermissionError), acting_as(status.st_uid, status.st_gid):
        return act()
    return act()


def status_of(path: str, descriptor: int, *, or_folder: bool = False) -> os.stat_result:
    """A file with a second name may be anyone's, linked into a folder that someone else can write."""
    status = os.fstat(descriptor)
    if stat.S_ISLNK(status.st_mode):
        raise Refused(through_a_link(path))
    is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
    if not (is_plain or (or_folder and stat.S_ISDIR(status.st_mode))):
        raise Refused(Phrase("The path {} is not a regular file with a single name.", path))
    return status


def again(descriptor: int) -> Path:
    """The very file that was checked, whatever its name leads to by now."""
    return Path(f"/proc/self/fd/{descriptor}")


def names_beside(path: str) -> list[str]:
    with folder_of(path) as folder:
        return sorted(each.name for each in again(folder).iterdir())


def attributes_of(descriptor: int, *, content: bool) -> dict[str, str]:
    """Of data, only those that decide access, since its programs change the others as they work."""
    try:
        names = set(os.listxattr(again(descriptor))).difference(_NEVER_KEPT)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    kept = names if content else names & {*ACCESS_LISTS, LABEL}
    return {name: os.getxattr(again(descriptor), name).hex() for name in kept}


def read(path: str, *, content: bool) -> Version:
    with folder_of(path) as folder:
        return read_in(folder, Path(path).name, path, content=content)


def read_in(folder: int, name: str, path: str, *, content: bool) -> Version:
    """What is called `name` now, as a version of `path`."""
    with ExitStack() as stack:
        try:
            found = stack.enter_context(opened(name, os.O_PATH, folder))
        except FileNotFoundError:
            return Version(path, changed_at=os.fstat(folder).st_mtime)
        if content and stat.S_ISLNK((status := os.fstat(found)).st_mode):
            target = os.readlink(b"", dir_fd=found)
            return Version(path, target, status.st_uid, status.st_gid, status.st_mode, status.st_ctime)
        status, held = status_of(path, found, or_folder=not content), None
        if content:
            with as_owner(status, lambda: again(found).open("rb")) as file:
                held = file.read(MOST_BYTES + 1)
            if len(held) > MOST_BYTES:
                raise Refused(
                    Phrase(
                        "The file {} is larger than the {} KiB that are tracked.", path, MOST_BYTES // 1024
                    )
                )
        attributes = attributes_of(found, content=content)
        # After the reading, so that a save during it cannot pass for older than it is.
        return Version(
            path, held, status.st_uid, status.st_gid, status.st_mode, os.fstat(found).st_ctime, attributes
        )
