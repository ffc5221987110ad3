"""Runs one program of a repair."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from machine.helper.definitions import find_program
from machine.helper.reading import TIMED_OUT
from machine.helper.trust import require_trusted
from machine.kernel.launcher import NOT_INSTALLED

KEPT_OUTPUT_BYTES = 16 * 1024
GLANCE = 0.02


def run(argv: Sequence[str], program: str, timeout: int, identity: dict[str, Any]) -> tuple[int, str]:
    """Its exit code, and the end of what it printed. What it has started, such as a service, lives on."""
    if not os.path.isfile(program):
        return NOT_INSTALLED, f"ailab: {argv[0]}: No such file or directory\n"
    require_trusted([Path(program)])
    with subprocess.Popen(
        argv,
        executable=program,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        start_new_session=True,
        **identity,
    ) as process:
        assert process.stdout
        pipe, deadline, output = process.stdout.fileno(), time.monotonic() + timeout, _Tail()
        while process.poll() is None:
            if time.monotonic() > deadline:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                return TIMED_OUT, f"{output}ailab: the helper stopped it after {timeout} s\n"
            output.read(pipe, GLANCE)
        output.read(pipe, 0)
        output.read(pipe, 0)  # The first took all that a pipe holds, and this one finds its end.
        if not output.has_ended:
            # What it left running would die of a broken pipe, or block on a full one.
            subprocess.Popen(
                [find_program("cat")], stdin=pipe, stdout=subprocess.DEVNULL, start_new_session=True
            )
    return process.returncode if process.returncode >= 0 else 128 - process.returncode, str(output)


class _Tail:
    def __init__(self) -> None:
        self.kept, self.has_ended = b"", False

    def read(self, pipe: int, patience: float) -> None:
        if select.select([] if self.has_ended else [pipe], [], [], patience)[0]:
            chunk = os.read(pipe, 1024 * 1024)
            self.kept, self.has_ended = (self.kept + chunk)[-KEPT_OUTPUT_BYTES:], not chunk

    def __str__(self) -> str:
        """Without a first line that was cut, in which a secret would no longer be recognised."""
        is_cut = len(self.kept) == KEPT_OUTPUT_BYTES
        return (b"[...]\n" + self.kept.partition(b"\n")[2] if is_cut else self.kept).decode(errors="replace")
