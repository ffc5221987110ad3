"""Starts one stage through the launcher."""

import marshal
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from machine.kernel import landlock, launcher
from machine.policy.judge import Access
from machine.policy.plan import NULL_DEVICE, Flow, Redirect, Stage
from machine.sandbox import seccomp
from machine.sandbox.confinement import Confinement, limits
from machine.sandbox.workspace import file_in_memory

if TYPE_CHECKING:
    from machine.kernel.launcher import Orders

OPEN_FLAGS = {
    Flow.READ: os.O_RDONLY,
    Flow.WRITE: os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    Flow.APPEND: os.O_WRONLY | os.O_CREAT | os.O_APPEND,
}
# Runs the frozen text, never the file. Compiling text also ignores a coding line, which could
# make Python read other code than the reviewer did.
RUN_SCRIPT = """\
def run():
    import linecache, sys, traceback
    with open(int(sys.argv[1]), encoding="utf-8") as file:
        text = file.read()
    del sys.argv[:2], globals()["run"]
    name = globals()["__file__"] = sys.argv[0]
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    try:
        exec(compile(text, name, "exec"), globals())
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__.tb_next)
        sys.exit(1)
run()
"""
# Before 6.4.1, rocm-smi starts a shell for two things that are in files. This reads the files.
_RUN_ROCM_SMI = """\
import os, runpy, subprocess, sys
def from_files(line, **options):
    path = "/sys/module/amdgpu/initstate" if "initstate" in line else f"/proc/{line.split()[2]}/comm"
    if not os.path.exists(path):
        raise subprocess.CalledProcessError(1, line)
    with open(path, "rb") as file:
        return file.read()
subprocess.check_output = from_files
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def start(
    stage: Stage,
    access: Access,
    confinement: Confinement,
    streams: tuple[int, int, int],
    *,
    scratch: str | None,
    dry_run: bool,
) -> "subprocess.Popen[bytes]":
    with ExitStack() as stack:
        passed: list[int] = []

        def place(descriptor: int) -> int:
            passed.append(descriptor)
            return descriptor

        orders = write_orders(stage, access, confinement, stack, place, scratch=scratch, dry_run=dry_run)
        stdin, stdout, stderr = streams
        return subprocess.Popen(
            launcher_command(str(orders)),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=passed,
            env={},
            start_new_session=True,
        )


def launcher_command(*arguments: str) -> list[str]:
    return [sys.executable, "-I", "-S", "-Xutf8", launcher.__file__, *arguments]


def write_orders(
    stage: Stage,
    access: Access,
    confinement: Confinement,
    stack: ExitStack,
    place: Callable[[int], int],
    *,
    scratch: str | None,
    dry_run: bool,
) -> int:
    """`place` passes a descriptor to the launcher, and returns its number there. The orders' own is returned."""

    def hand_over(content: bytes) -> int:
        file = stack.enter_context(file_in_memory())
        file.write(content)
        file.seek(0)
        return place(file.fileno())

    def ruleset(abi: int, paths: list[tuple[str, landlock.Right]]) -> int:
        stack.callback(os.close, descriptor := landlock.ruleset(abi, paths, access.ports))
        return place(descriptor)

    argv = [stage.argv[0], *_addresses(access), *stage.argv[1:]]
    program, redirects = stage.program, list(stage.redirects)
    if program.endswith("/rocm-smi") and (real := os.path.realpath(program)).endswith(".py"):
        program = "/usr/bin/python3"
        argv = [program, "-I", "-B", "-c", _RUN_ROCM_SMI, real, *stage.argv[1:]]
    if script := stage.script:
        if script.name == "-":  # Python would have read its standard input to the end.
            redirects.append(Redirect(0, Flow.READ, NULL_DEVICE))
        source = hand_over(script.text.encode())
        argv = [
            stage.program,
            "-I",
            "-u",
            "-B",
            "-c",
            RUN_SCRIPT,
            str(source),
            script.name,
            *script.arguments,
        ]
    rulesets = None
    if (abi := confinement.abi) is not None:
        paths = list(confinement.paths(stage, access, scratch, dry_run))
        redirecting = [] if dry_run else [(confinement.roots.workspace, landlock.REDIRECT)]
        opens_files = any(each.flow in OPEN_FLAGS and each.target != NULL_DEVICE for each in redirects)
        rulesets = ruleset(abi, paths + redirecting) if opens_files else None, ruleset(abi, paths)
    account = confinement.account
    orders: Orders = {
        "parent": os.getpid(),
        "user": (account.uid, account.gid, list(account.groups)) if account else None,
        "limits": limits(access),
        "rulesets": rulesets,
        "named": [(path, int(rights)) for path, rights in confinement.named(stage, access)],
        "alarm": max(int(confinement.deadline - time.monotonic()), 0) + 2 if confinement.deadline else 0,
        "seccomp": confinement.filter(access),
        "execve": (seccomp.number_of("execve") if rulesets else 0, seccomp.EXEC_KEY),
        "directory": stage.directory,
        "redirects": [(each.descriptor, source_of(each, dry_run)) for each in redirects],
        "program": program,
        "argv": argv,
        "environment": {
            "LANG": "C.UTF-8",
            **({"TMPDIR": scratch} if scratch else {}),
            **dict(stage.environment),
        },
    }
    return hand_over(marshal.dumps(dict(orders)))


def _addresses(access: Access) -> Iterator[str]:
    """A stage cannot ask a name server, so curl is told the addresses of the names that the owner listed."""
    for host, port in access.hosts:
        with suppress(OSError, UnicodeError):
            found = dict.fromkeys(str(each[4][0]) for each in socket.getaddrinfo(host, port))
            yield from (
                "--resolve",
                f"{host}:{port}:{','.join(f'[{each}]' if ':' in each else each for each in found)}",
            )


def source_of(redirect: Redirect, dry_run: bool) -> int | bytes | tuple[str, int]:
    if redirect.flow is Flow.COPY:
        return int(redirect.target)
    if redirect.flow is Flow.TEXT:
        return redirect.target.encode()
    return NULL_DEVICE if dry_run and redirect.writes_file else redirect.target, OPEN_FLAGS[redirect.flow]
