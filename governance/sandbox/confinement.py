"""How commands are confined on this machine, and what each stage may reach."""

import glob
import os
import resource
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from governance.policy.judge import Access
from governance.policy.plan import NULL_DEVICE, Stage
from governance.policy.roots import Roots
from governance.sandbox import landlock, seccomp
from governance.sandbox.landlock import Right
from governance.sandbox.workspace import Account

# What any dynamically linked program needs in order to start.
SYSTEM_FILES = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/usr/share/locale", "/usr/share/zoneinfo", "/etc/localtime", "/dev/urandom"),
)
USER_FILES = ("/etc/passwd", "/etc/group", "/etc/nsswitch.conf")
LARGEST_FILE = 256 * 1024 * 1024
MOST_OPEN_FILES = 256
MOST_THREADS = 64


@cache
def loaders() -> list[str]:
    return glob.glob("/lib*/ld-*.so*")  # noqa: PTH207


def expand(patterns: tuple[str, ...]) -> list[str]:
    return [path for pattern in patterns for path in glob.glob(pattern)]  # noqa: PTH207


@dataclass(frozen=True)
class Confinement:
    """`abi` is the version of Landlock to use, or None for policy-only execution."""

    roots: Roots
    abi: int | None
    account: Account | None = None

    def __str__(self) -> str:
        return describe(self.abi)

    def paths(
        self, stage: Stage, access: Access, scratch: str | None, dry_run: bool
    ) -> Iterator[tuple[str, Right]]:
        grants = access.grants
        readable = (
            *self.roots.all,
            *SYSTEM_FILES,
            *(USER_FILES if grants.users else ()),
            *expand(grants.read),
        )
        yield from ((path, landlock.READ) for path in readable)
        yield from ((path, landlock.RUN) for path in (stage.program, *loaders(), *expand(grants.execute)))
        yield from ((path, landlock.DEVICE) for path in (NULL_DEVICE, *expand(grants.devices)))
        yield from ((path, Right.CONNECT_UNIX) for path in grants.sockets)
        if scratch:
            yield scratch, landlock.WRITE
        if access.writes_workspace and not dry_run:
            yield self.roots.workspace, landlock.WRITE

    def filter(self, access: Access) -> bytes:
        grants = access.grants
        if self.abi is None:
            return b""
        return seccomp.compile_filter(
            tcp=bool(access.ports),
            unix=bool(grants.sockets),
            devices=bool(grants.devices),
            executes=bool(grants.execute),
        )


def describe(abi: int | None) -> str:
    if abi is None:
        return "policy-only"
    return f"landlock-{abi}+seccomp" if abi else "unavailable"


def limits(access: Access) -> dict[int, int]:
    common = {
        resource.RLIMIT_FSIZE: LARGEST_FILE,
        resource.RLIMIT_NOFILE: MOST_OPEN_FILES,
        resource.RLIMIT_CORE: 0,
    }
    if sys.platform != "linux":
        return common
    # The limit counts all of a user's threads, so it is set above the number on the machine now.
    threads = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    memory = min(access.grants.memory_mib << 20, sys.maxsize)
    return common | {resource.RLIMIT_AS: memory, resource.RLIMIT_NPROC: threads + MOST_THREADS}


@cache
def obstacle() -> str | None:
    """Why the kernel cannot confine commands here, if it cannot."""
    if sys.platform != "linux":
        return f"The sandbox needs Linux, and this is {os.uname().sysname}."
    if not landlock.kernel_abi():
        return (
            f"This kernel ({os.uname().release}) has no Landlock. It needs Linux 5.13 or later, "
            "with `landlock` in the `lsm=` boot option."
        )
    try:
        seccomp.compile_filter()
    except (RuntimeError, OSError) as error:
        return f"libseccomp cannot be used ({error}). Install the package libseccomp2, or libseccomp."
    return None
