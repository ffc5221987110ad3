"""Starts the stages of one plan from one launcher, since starting a Python for each is most of their cost."""

import os
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Self

from machine.policy.judge import Access
from machine.policy.plan import Stage
from machine.sandbox import seccomp
from machine.sandbox.confinement import Confinement
from machine.sandbox.stage import launcher_command, write_orders


@dataclass(eq=False)
class Spawned:
    """As much of Popen as a confined stage needs. It can start no process, so it has no group to end."""

    pid: int
    returncode: int | None = None

    def wait(self) -> int:
        self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.returncode

    def kill(self) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


class Spawner:
    """The stages are children of the thread that makes this, and the kernel kills them if it dies."""

    def __init__(self, confinement: Confinement) -> None:
        self._confinement = confinement
        self._lock = threading.Lock()
        self._link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            command = launcher_command("serve", str(seccomp.number_of("clone")))
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), env={}, start_new_session=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.wait()
        self._link.close()

    def start(
        self,
        stage: Stage,
        access: Access,
        streams: tuple[int, int, int],
        *,
        scratch: str | None,
        dry_run: bool,
    ) -> Spawned:
        passed = list(streams)

        def place(descriptor: int) -> int:
            passed.append(descriptor)
            return len(passed) - 1

        with ExitStack() as stack:
            write_orders(stage, access, self._confinement, stack, place, scratch=scratch, dry_run=dry_run)
            with self._lock:
                socket.send_fds(self._link, [b"."], passed)
                if not (answer := self._link.recv(32)):
                    raise ChildProcessError("The launcher has ended")
        return Spawned(int(answer))
