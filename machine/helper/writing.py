"""Puts a version of a file in the place of another, and of no other."""

import errno
import os
import stat
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from machine.helper import files
from machine.helper.files import LABEL, Version, again
from machine.helper.protocol import Refused
from machine.kernel import launcher

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
# A file system that lacks those two, a file that is a mount point, and a disk with no room for a draft.
_ONLY_IN_PLACE = (errno.EINVAL, errno.ENOSYS, errno.EBUSY, errno.ENOSPC)


def changed(path: str) -> Refused:
    return Refused(f"The file {path} has changed since, so it is left as it is.")


def require_one_kind(new: Version, old: Version) -> None:
    if new.mode and old.mode and new.is_link != old.is_link:
        raise Refused(files.through_a_link(new.path))


def write(version: Version, *, replacing: Version) -> None:
    require_one_kind(version, replacing)
    if version.attributes is None:
        version = replace(version, attributes=replacing.attributes)
    with files.folder_of(version.path) as folder:
        swap = _Swap(folder, version, replacing)
        if not version.mode:
            swap.remove()
        elif version.content is None:
            swap.give_back()
        elif version.is_link:
            swap.link()
        else:
            swap.put()
        os.fsync(folder)


@dataclass(frozen=True)
class _Swap:
    """What a rename displaces is looked at before it is let go, since someone may have saved it just now."""

    folder: int
    new: Version
    old: Version

    @property
    def name(self) -> str:
        return Path(self.new.path).name

    @property
    def draft(self) -> str:
        return f".{self.name}.restoring"

    def remove(self) -> None:
        self._rename(self.name, self.draft)
        if not self._holds(self.draft, self.old):
            self._rename(self.draft, self.name)
            raise changed(self.new.path)
        self._discard_draft()

    def give_back(self) -> None:
        with files.opened(self.name, os.O_PATH, self.folder) as found:
            status = files.status_of(self.new.path, found, or_folder=True)
            if stat.S_IFMT(status.st_mode) != stat.S_IFMT(self.new.mode):
                raise Refused(f"The path {self.new.path} has changed between a file and a folder.")
            # Anyone may have written what is in it now, so it must not become a program that runs as its owner.
            unsafe = stat.S_ISUID | stat.S_ISGID if stat.S_ISREG(status.st_mode) else 0
            _dress(found, replace(self.new, mode=self.new.mode & ~unsafe))

    def link(self) -> None:
        self._discard_draft()
        try:
            with self._as_writer():
                os.symlink(
                    self.new.content or b"", self.draft if self.old.mode else self.name, dir_fd=self.folder
                )
            if self.old.mode:
                self._exchange_for(self.old)
        except FileExistsError:
            raise changed(self.new.path) from None
        finally:
            self._discard_draft()

    def put(self) -> None:
        self._discard_draft()
        try:
            self._overwrite(self.draft, creating=True)
            if self.old.mode:
                self._exchange()
            else:
                self._rename(self.draft, self.name, RENAME_NOREPLACE)
        except FileExistsError:
            raise changed(self.new.path) from None
        except OSError as error:
            if error.errno not in _ONLY_IN_PLACE:
                raise
            if not self._holds(self.name, self.old):
                raise changed(self.new.path) from None
            self._overwrite(self.name, creating=not self.old.mode)
        finally:
            self._discard_draft()

    def _exchange(self) -> None:
        """At every moment the name leads to a whole version.

        A bind mount holds on to the file and not to its name. So the old file is rewritten while it is aside, and
        then gets its name back. Not so one of another user, who could still have it open.
        """
        made = files.read_in(self.folder, self.draft, self.new.path, content=True)
        self._exchange_for(self.old)
        if self.old.uid in (0, self.new.uid):
            self._overwrite(self.draft)
            self._exchange_for(made)

    def _exchange_for(self, displaced: Version) -> None:
        self._rename(self.draft, self.name, RENAME_EXCHANGE)
        if not self._holds(self.draft, displaced):
            self._rename(self.draft, self.name, RENAME_EXCHANGE)
            raise changed(self.new.path)

    def _holds(self, name: str, version: Version) -> bool:
        with suppress(Refused):
            return files.read_in(self.folder, name, version.path, content=True) == version
        return False

    def _overwrite(self, name: str, *, creating: bool = False) -> None:
        if creating:
            with self._as_writer(), files.opened(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self.folder):
                pass
        with files.opened(name, os.O_PATH, self.folder) as found:
            status = files.status_of(self.new.path, found)
            if creating and status.st_uid not in (os.geteuid(), self.new.uid):
                raise changed(self.new.path)
            # First, so that nobody who may not read this version ever can.
            _dress(found, replace(self.new, mode=self.new.mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR))
            with files.as_owner(os.fstat(found), lambda: again(found).open("r+b")) as file:
                file.write(self.new.content or b"")
                file.truncate()
                _dress(found, self.new)
                os.fsync(file.fileno())

    def _as_writer(self) -> AbstractContextManager[None]:
        """A folder of root's may hold a user's file, which that user could not replace."""
        version = self.new if self.new.mode else self.old
        return files.acting_as(version.uid if version.uid == os.fstat(self.folder).st_uid else 0, version.gid)

    def _rename(self, source: str, target: str, how: int = 0) -> None:
        with self._as_writer():
            launcher.call(
                "renameat2", self.folder, os.fsencode(source), self.folder, os.fsencode(target), how
            )

    def _discard_draft(self) -> None:
        with self._as_writer(), suppress(FileNotFoundError):
            os.unlink(self.draft, dir_fd=self.folder)


def _dress(found: int, version: Version) -> None:
    """Give it the version's owner, attributes and mode. With an access list, the group's bits are its mask."""
    status, path = os.fstat(found), again(found)
    if (status.st_uid, status.st_gid) != (version.uid, version.gid):
        os.chown(path, version.uid, version.gid)

    def mark() -> None:
        has, wanted = (
            files.attributes_of(found, content=version.content is not None),
            version.attributes or {},
        )
        for name in has.keys() - wanted.keys() - {LABEL}:
            os.removexattr(path, name)
        for name in (name for name in wanted if has.get(name) != wanted[name]):
            os.setxattr(path, name, bytes.fromhex(wanted[name]))
        path.chmod(stat.S_IMODE(version.mode))

    files.as_owner(os.fstat(found), mark)
