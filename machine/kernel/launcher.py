"""Confines its own process, opens a stage's redirects, and becomes the stage's program.

The runner starts this file with `python -I -S`, and it reads its orders from a descriptor. It
imports little, since every import delays every command, and imports it all first, since the user
that it becomes may be unable to read this Python's files.

For a plan of several stages, one launcher serves them all: it makes a copy of itself for each.
"""

import _signal
import ctypes
import marshal
import os
import resource
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn, NotRequired, TypedDict

    class Orders(TypedDict):
        parent: int
        user: tuple[int, int, list[int]] | None
        limits: dict[int, int]
        # Landlock rulesets: one while the redirects are opened, if any opens a file, and then the program's own.
        rulesets: tuple[int | None, int] | None
        # Paths to add to both, with their rights.
        named: NotRequired[list[tuple[str, int]]]
        # Seconds after which the kernel ends it, for when the worker is frozen and cannot.
        alarm: NotRequired[int]
        seccomp: bytes
        # The number of execve, and the key that the seccomp filter asks of it.
        execve: tuple[int, int]
        directory: str
        # Each is a descriptor and its source: a descriptor to copy, text, or a path and its flags.
        redirects: list[tuple[int, int | bytes | tuple[str, int]]]
        program: str
        argv: list[str]
        environment: dict[str, str]


PR_SET_PDEATHSIG = 1
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2
CAPABILITY_VERSION = 0x20080522
_LANDLOCK_ADD_RULE = 445
LANDLOCK_RESTRICT_SELF = 446
_CLONE_PARENT = 0x8000
_MOST_DESCRIPTORS = 8
CANNOT_RUN = 126
NOT_INSTALLED = 127

libc = ctypes.CDLL(None, use_errno=True)


class Filter(ctypes.Structure):
    _fields_ = [("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p)]


def call(function: str, *arguments: object) -> int:
    widened = [ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(libc, function)(*widened)
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def open_exactly(path: str, flags: int) -> int:
    """Open an absolute path, failing if any part of it has become a symbolic link."""
    *folders, name = path.split("/")[1:]
    through = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    parent = os.open("/", through)
    try:
        for folder in folders:
            parent, above = os.open(folder, through, dir_fd=parent), parent
            os.close(above)
        return os.open(name or ".", flags | os.O_NOFOLLOW, 0o666, dir_fd=parent)
    finally:
        os.close(parent)


def _own(path: str) -> str:
    return f"/proc/{os.getpid()}/{path[11:]}" if path.startswith("/proc/self/") else path


def drop_privileges(orders: "Orders") -> None:
    if user := orders["user"]:
        os.setgroups(user[2])
        os.setgid(user[1])
        os.setuid(user[0])
    if sys.platform == "linux":
        call("capset", (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())
        call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        # Only now, because a change of user clears it.
        call("prctl", PR_SET_PDEATHSIG, _signal.SIGKILL, 0, 0, 0)
    if os.getppid() != orders["parent"]:
        os._exit(CANNOT_RUN)


def limit(orders: "Orders") -> None:
    for kind, most in orders["limits"].items():
        hard = resource.getrlimit(kind)[1]
        lowest = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(kind, (lowest, lowest))


def restrict(ruleset: int) -> None:
    call("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(rulesets: "tuple[int | None, int]", path: str, rights: int) -> None:
    try:
        target = open_exactly(_own(path), os.O_PATH)
    except OSError:
        return  # The program will say what is wrong with it.
    rule = rights.to_bytes(8, sys.byteorder) + target.to_bytes(4, sys.byteorder)
    for ruleset in filter(None, rulesets):
        call("syscall", _LANDLOCK_ADD_RULE, ruleset, 1, rule, 0)
    os.close(target)


def redirect(descriptor: int, source: "int | bytes | tuple[str, int]") -> None:
    if isinstance(source, int):
        opened = source
    elif isinstance(source, bytes):
        opened, writer = os.pipe()
        os.write(writer, source)
        os.close(writer)
    else:
        try:
            opened = open_exactly(_own(source[0]), source[1])
        except OSError as error:
            fail(source[0], error, 1)
    os.dup2(opened, descriptor)


def strings(texts: "list[str]") -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(texts) + 1))(*(text.encode() for text in texts), None)


def become_program(orders: "Orders") -> None:
    # Python ignores these two, and an ignored signal stays ignored across exec.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    if not (program := orders["seccomp"]):
        os.execve(orders["program"], orders["argv"], orders["environment"])
    call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.byref(Filter(len(program) // 8, program)), 0, 0)
    number, key = orders["execve"]
    environment = strings([f"{name}={value}" for name, value in orders["environment"].items()])
    call("syscall", number, orders["program"].encode(), strings(orders["argv"]), environment, key)


def fail(subject: str, error: OSError, code: int) -> "NoReturn":
    os.write(2, f"ailab: {subject}: {error.strerror}\n".encode())
    os._exit(code)


def main(descriptor: int) -> None:
    with open(descriptor, "rb") as file:
        orders: Orders = marshal.loads(file.read())
    step = "cannot confine the command"
    try:
        drop_privileges(orders)
        limit(orders)
        _signal.alarm(orders.get("alarm", 0))
        if rulesets := orders["rulesets"]:
            for path, rights in orders.get("named", ()):
                _allow(rulesets, path, rights)
            if rulesets[0]:
                restrict(rulesets[0])
        step = orders["directory"]
        os.chdir(step)
        for each in orders["redirects"]:
            redirect(*each)
        step = orders["argv"][0]
        if rulesets:
            restrict(rulesets[1])
        become_program(orders)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError) and step == orders["argv"][0]
        fail(step, error, NOT_INSTALLED if missing else CANNOT_RUN)


def _serve(clone: int) -> None:
    """Each message on standard input brings a stage's descriptors, in order, with its orders last."""
    import _socket

    link = _socket.socket(fileno=0)
    while attached := link.recvmsg(1, _socket.CMSG_SPACE(4 * _MOST_DESCRIPTORS))[1]:
        received = list(memoryview(attached[0][2]).cast("i"))
        # The copy is the worker's child, so the worker waits for it, and it dies with the worker.
        if pid := call("syscall", clone, _CLONE_PARENT | _signal.SIGCHLD, 0, 0, 0, 0):
            link.send(b"%d" % pid)
            for descriptor in received:
                os.close(descriptor)
            continue
        os.setsid()
        for number, descriptor in enumerate(received):
            os.dup2(descriptor, number)
        os.closerange(len(received), max(received) + 1)
        main(len(received) - 1)


if __name__ == "__main__":
    _serve(int(sys.argv[2])) if sys.argv[1] == "serve" else main(int(sys.argv[1]))
