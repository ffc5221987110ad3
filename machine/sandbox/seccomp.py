"""The allow-list of system calls, which closes what Landlock leaves open.

Absent on purpose: new processes, signals, most sockets, changes to modes, owners, times, extended
attributes and inode flags, SysV memory, memfds, io_uring, keyrings, and anything aimed at another process.
"""

import errno
import fcntl
import os
import secrets
import socket
import sys
import termios
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from machine.sandbox.workspace import file_in_memory

ALWAYS = """
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek _llseek close close_range
    dup dup2 dup3 pipe pipe2 sendfile sendfile64 splice copy_file_range fadvise64 fadvise64_64
    arm_fadvise64_64 stat stat64 lstat lstat64 fstat fstat64 newfstatat fstatat64 statx statfs statfs64
    fstatfs fstatfs64 access faccessat faccessat2 readlink readlinkat getdents getdents64 getcwd chdir
    fchdir umask getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr flock fsync fdatasync
    ftruncate ftruncate64 mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 inotify_init
    inotify_init1 inotify_add_watch inotify_rm_watch poll ppoll ppoll_time64 select _newselect pselect6
    pselect6_time64 eventfd eventfd2 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 timerfd_create timerfd_settime timerfd_gettime signalfd4 brk mmap mmap2 munmap mremap
    mprotect madvise mincore msync membarrier get_mempolicy futex futex_time64 set_robust_list
    set_tid_address rseq arch_prctl set_tls cacheflush rt_sigaction rt_sigprocmask rt_sigreturn sigreturn
    rt_sigsuspend rt_sigtimedwait rt_sigpending sigaltstack restart_syscall pause alarm getitimer setitimer
    nanosleep clock_nanosleep clock_nanosleep_time64 clock_gettime clock_gettime64 clock_getres
    clock_getres_time64 gettimeofday time times getpid getppid gettid getpgrp getpgid getsid getuid geteuid
    getgid getegid getgroups getresuid getresgid getuid32 geteuid32 getgid32 getegid32 getgroups32
    getresuid32 getresgid32 capget getrlimit ugetrlimit getrusage getpriority getrandom getcpu uname sysinfo
    sched_yield sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_max
    sched_get_priority_min recv recvfrom recvmsg getsockname getpeername getsockopt setsockopt shutdown
    wait4 waitid exit exit_group
""".split()
# Answered with "not implemented", at which libraries fall back to calls that can be filtered.
NEWER = """
    clone3 openat2 io_uring_setup pidfd_open statmount listmount getxattrat listxattrat name_to_handle_at
""".split()

CLONE_THREAD = 0x10000
MSG_FASTOPEN = 0x20000000
SOCKET_TYPE_MASK = 0xF
TCGETS2 = 0x802C542A
IOCTLS = [
    termios.TCGETS,
    TCGETS2,
    termios.TIOCGWINSZ,
    termios.FIONREAD,
    termios.FIONBIO,
    termios.FIOCLEX,
    termios.FIONCLEX,
]
F_GETLK64, F_SETLK64, F_SETLKW64 = 12, 13, 14
FCNTLS = [
    *(getattr(fcntl, f"F_{name}") for name in ("DUPFD", "DUPFD_CLOEXEC", "GETFD", "SETFD", "GETFL", "SETFL")),
    *(fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW, F_GETLK64, F_SETLK64, F_SETLKW64),
]
PR_SET_NAME, PR_GET_NAME, PR_CAPBSET_READ = 15, 16, 23
# The Rust coreutils cannot start without it.
_PR_GET_AUXV = 0x41555856
_AF_NETLINK, _NETLINK_ROUTE, _NETLINK_SOCK_DIAG = 16, 0, 4

# An exec from a second thread would shed the parent-death signal. So execve is allowed only with
# this key in an argument that the kernel ignores: the launcher has it, and no program ever does.
EXEC_KEY = secrets.randbits(63) & (2 * sys.maxsize + 1)

# A system call, and tests of its arguments: a position, a mask and the value that it must leave.
Allowance = tuple[str, Sequence[tuple[int, int, int]]]
WHOLE = 2**64 - 1


def allowances(
    tcp: bool, unix: bool, devices: bool, executes: bool, netlink: bool = False
) -> Iterator[Allowance]:
    yield from ((name, []) for name in ALWAYS)
    yield "execve", [] if executes else [(3, WHOLE, EXEC_KEY)]
    yield "clone", [(0, CLONE_THREAD, CLONE_THREAD)]
    yield "prlimit64", [(0, WHOLE, 0)]
    yield from (
        ("prctl", [(0, WHOLE, option)])
        for option in (PR_SET_NAME, PR_GET_NAME, PR_CAPBSET_READ, _PR_GET_AUXV)
    )
    yield from ((name, [(1, WHOLE, command)]) for name in ("fcntl", "fcntl64") for command in FCNTLS)
    yield from [("ioctl", [])] if devices else (("ioctl", [(1, WHOLE, request)]) for request in IOCTLS)
    for name, flags in (("open", 1), ("openat", 2)):
        # Before Linux 6.2, Landlock lets a read-only open truncate a file.
        yield name, [(flags, os.O_TRUNC, 0)]
        yield from ((name, [(flags, os.O_ACCMODE, mode)]) for mode in (os.O_WRONLY, os.O_RDWR))
    # A connected pair of streams reaches nobody else. A datagram pair could.
    local_stream = [(0, WHOLE, socket.AF_UNIX), (1, SOCKET_TYPE_MASK, socket.SOCK_STREAM)]
    yield "socketpair", local_stream
    # Fast Open would connect without the connect call that Landlock checks.
    yield from (
        (name, [(flags, MSG_FASTOPEN, 0)]) for name, flags in (("send", 3), ("sendto", 3), ("sendmsg", 2))
    )
    if tcp or unix:
        yield "connect", []
    if unix:
        yield "socket", local_stream
    # Since systemd 254, a client of the bus gives its socket a name. Nothing can listen on it.
    if unix or netlink:
        yield "bind", []
    if netlink:  # `ip` gives up its capabilities first. A stage has none, and this call can add none.
        yield "capset", []
    for protocol in (_NETLINK_ROUTE, _NETLINK_SOCK_DIAG) if netlink else ():
        yield "socket", [(0, WHOLE, _AF_NETLINK), (2, WHOLE, protocol)]
    for family in (socket.AF_INET, socket.AF_INET6) if tcp else ():
        # Landlock knows only plain TCP, so no other protocol, such as MPTCP, may be asked for.
        for protocol in (0, socket.IPPROTO_TCP):
            yield (
                "socket",
                [(0, WHOLE, family), (1, SOCKET_TYPE_MASK, socket.SOCK_STREAM), (2, WHOLE, protocol)],
            )


def library() -> Any:
    """Imported late, because it raises RuntimeError where libseccomp is missing."""
    import pyseccomp

    return pyseccomp


@cache
def number_of(name: str) -> int:
    """The call's number on this architecture, or a negative one if it has none."""
    return int(library().resolve_syscall(library().Arch.NATIVE, name))


@cache
def compile_filter(
    *,
    tcp: bool = False,
    unix: bool = False,
    devices: bool = False,
    executes: bool = False,
    netlink: bool = False,
) -> bytes:
    seccomp = library()
    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    for name in NEWER:
        if number_of(name) >= 0:
            rules.add_rule(seccomp.ERRNO(errno.ENOSYS), name)
    for name, tests in allowances(tcp, unix, devices, executes, netlink):
        if number_of(name) >= 0:
            arguments = [seccomp.Arg(index, seccomp.MASKED_EQ, mask, value) for index, mask, value in tests]
            rules.add_rule(seccomp.ALLOW, name, *arguments)
    with file_in_memory() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
