"""Starts the services of `ailab up`, restarts one that dies, and leaves none behind."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from django.conf import settings
from django.dispatch import Signal

from ailab.core.errors import Misconfigured

logger = logging.getLogger(__name__)

# Sent before anything is served. A receiver may raise Misconfigured, or return a line for the banner.
starting = Signal()
# Sent next, with `port`, once the first users exist.
furnishing = Signal()

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
GRACE = 8
LONGEST_BACKOFF = 30


def lock_path(command: str = "up") -> Path:
    return settings.AILAB.home / f"{command.replace(' --node ', '-')}.lock"


def listen(host: str, port: int) -> socket.socket:
    """The supervisor owns the socket, so requests wait, instead of failing, while the web restarts."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise Misconfigured(
            f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host."
        ) from error


@dataclass
class Service:
    arguments: Sequence[str]
    descriptors: Sequence[int] = ()
    process: "subprocess.Popen[bytes] | None" = field(default=None, init=False)
    started_at: float = field(default=0, init=False)
    due_at: float = field(default=0, init=False)
    backoff: float = field(default=0, init=False)

    def keep_running(self, environment: Mapping[str, str]) -> None:
        now = time.monotonic()
        if self.process and (code := self.process.poll()) is not None:
            self.kill()
            crashing = now - self.started_at < 10
            self.backoff = min(self.backoff * 2 or 0.5, LONGEST_BACKOFF) if crashing else 0
            self.due_at = now + self.backoff
            logger.warning("%s ended with code %s, and is restarted", self.arguments[0], code)
        if self.process is None and now >= self.due_at:
            self.started_at = now
            # Its standard input is a lifeline: the service exits when the supervisor's end closes.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ailab.services", *self.arguments],
                stdin=subprocess.PIPE,
                pass_fds=self.descriptors,
                # glibc's default of eight arenas a core strands memory behind each short-lived thread.
                env={"MALLOC_ARENA_MAX": "2", "OPENBLAS_NUM_THREADS": "1", **environment},
                start_new_session=True,
            )

    def kill(self) -> None:
        if self.process:
            with self.process, suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process = None


def supervise(services: Sequence[Service], environment: Mapping[str, str]) -> None:
    received: list[int] = []
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            signal.signal(number, lambda number, frame: received.append(number))
    try:
        while not received:
            for service in services:
                service.keep_running(environment)
            time.sleep(0.2)
    finally:
        stop(services)


def stop(services: Sequence[Service]) -> None:
    running = [service.process for service in services if service.process]
    for process in running:
        process.terminate()
    deadline = time.monotonic() + GRACE
    for process in running:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))
    for service in services:
        service.kill()
