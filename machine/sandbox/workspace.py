"""The folders that commands write in, and the user who owns them."""

import errno
import os
import pwd
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from ailab.core.errors import Misconfigured
from machine.kernel.launcher import open_exactly

SCRATCH_PREFIX = "ailab-scratch-"


@dataclass(frozen=True)
class Account:
    """The unprivileged user that stages run as when AI-LAB runs as root."""

    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]

    @classmethod
    def named(cls, name: str) -> Self:
        try:
            entry = pwd.getpwnam(name)
        except KeyError:
            raise Misconfigured(f"AILAB_SANDBOX_USER is {name!r}, and there is no such user.") from None
        if entry.pw_uid == 0:
            raise Misconfigured("AILAB_SANDBOX_USER must be an unprivileged user, such as nobody.")
        return cls(name, entry.pw_uid, entry.pw_gid, tuple(os.getgrouplist(name, entry.pw_gid)))


def prepare_workspace(workspace: str, account: Account | None) -> None:
    """Create the workspace if needed, and refuse one that somebody else could have prepared."""
    path = Path(workspace)
    fix = "Remove it, or set AILAB_WORKSPACE to another folder."
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(path):
            path.mkdir(mode=0o700, exist_ok=True)
        status = path.lstat()
        if not stat.S_ISDIR(status.st_mode):
            what = "a symbolic link" if stat.S_ISLNK(status.st_mode) else "not a folder"
            raise Misconfigured(f"The workspace {path} is {what}. {fix}")
        if account and status.st_uid == 0 and may_hand_over(path):
            os.lchown(path, account.uid, account.gid)
        elif status.st_uid != (owner := account.uid if account else os.geteuid()):
            raise Misconfigured(
                f"The workspace {path} belongs to another user. If you trust what is in it, "
                f"run `chown {owner} {path}`. Otherwise: {fix}"
            )
    except OSError as error:
        raise Misconfigured(f"Cannot use the workspace {path}: {error.strerror}. {fix}") from error


def may_hand_over(path: Path) -> bool:
    """Root's folder is given away only if it is empty or temporary, so a slip cannot give away /etc."""
    is_shared = path.lstat().st_mode & stat.S_ISVTX
    return not is_shared and (path.is_relative_to("/tmp") or not any(path.iterdir()))


def open_for_stage(path: str, flags: int, account: Account | None) -> int:
    """Open a redirect that the worker writes for a stage. It gets no file that the stage's own user could not."""
    if path == os.devnull:
        return os.open(path, os.O_RDWR)
    if account and (owner := Path(path).parent.stat().st_uid) != account.uid:
        raise PermissionError(errno.EACCES, f"Its folder belongs to user {owner}")
    flags, truncates = flags & ~os.O_TRUNC | os.O_NONBLOCK, flags & os.O_TRUNC
    try:
        descriptor, is_new = open_exactly(path, flags | os.O_EXCL), True
    except FileExistsError:
        descriptor, is_new = open_exactly(path, flags & ~os.O_CREAT), False
    try:
        if account and is_new:
            os.fchown(descriptor, account.uid, account.gid)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or (account and status.st_uid != account.uid):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if truncates:
            os.ftruncate(descriptor, 0)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


@contextmanager
def scratch_folder(account: Account | None) -> Iterator[str]:
    folder = tempfile.mkdtemp(prefix=f"{SCRATCH_PREFIX}{os.getpid()}-")
    try:
        if account:
            os.chown(folder, account.uid, account.gid)
        yield folder
    finally:
        discard(Path(folder))


def discard(folder: Path) -> None:
    try:
        folder.rmdir()
    except OSError:
        # A script can leave unreadable folders, and nest them deeper than shutil.rmtree can follow.
        if os.geteuid() != 0:
            subprocess.run(["chmod", "-R", "u+rwx", folder], check=False)
        subprocess.run(["rm", "-rf", folder], check=False)


def discard_orphaned_scratch(account: Account | None) -> None:
    """Remove the scratch folders of workers that were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}[0-9]*-*"):
        worker = folder.name.removeprefix(SCRATCH_PREFIX).partition("-")[0]
        try:
            status = folder.lstat()
            is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == (
                account.uid if account else os.geteuid()
            )
            if is_ours and not is_alive(int(worker)):
                discard(folder)
        except (OSError, ValueError, OverflowError):
            continue


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def file_in_memory() -> BinaryIO:
    """Commands must run while /tmp is full, to find what has filled it."""
    return os.fdopen(os.memfd_create("ailab"), "w+b") if sys.platform == "linux" else tempfile.TemporaryFile()
