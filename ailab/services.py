"""The processes that `ailab up` supervises: `python -m ailab.services NAME [ARGUMENT]`."""

import os
import signal
import socket
import sys
import threading
import warnings
from typing import Any

WORKER_THREADS = 8


def exit_with_supervisor() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


def web(descriptor: str) -> None:
    import uvicorn

    from ailab.core.config import Config

    listener = socket.socket(fileno=int(descriptor))
    listener.set_inheritable(False)
    # Inherited by every connection. Without it, a kept-alive client waits 40 ms for each body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        "ailab.asgi:application",
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        forwarded_allow_ips=list(Config.load().trusted_proxies),
        timeout_graceful_shutdown=2,
    )
    uvicorn.Server(config).run([listener])


def celery(*arguments: str) -> None:
    from celery.exceptions import SecurityWarning
    from celery.signals import setup_logging

    from ailab.celery import app

    @setup_logging.connect(weak=False)
    def keep_djangos_logging(**kwargs: Any) -> None:
        """Celery leaves logging alone when this signal has a receiver."""

    # As root, it is the sandbox that changes user, for each command.
    warnings.simplefilter("ignore", SecurityWarning)
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    app.start(["--quiet", *arguments])


def worker(kind: str) -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ailab.settings")
    import django

    django.setup()
    from django.conf import settings

    from ailab.core import nodes

    queue = (nodes.commands_queue if kind == "worker" else nodes.chores_queue)(settings.AILAB.node)
    if kind == "chores":
        from ailab.core.broker import Transport

        Transport.polling_interval = 0.25  # Nobody waits for these, and each poll costs an idle machine.
    # Threads suffice, because the work waits on other processes, and a thread is all that a
    # stage's parent-death signal needs.
    celery(
        "worker",
        f"--queues={queue}",
        f"--hostname={queue}@%h",
        "--pool=threads",
        f"--concurrency={WORKER_THREADS}",
        "--without-gossip",
        "--without-mingle",
        "--without-heartbeat",
    )


def main(name: str, *arguments: str) -> None:
    threading.Thread(target=exit_with_supervisor, daemon=True).start()
    match name:
        case "web":
            web(*arguments)
        case "worker" | "chores":
            worker(name)
        case "beat":
            celery("beat")


if __name__ == "__main__":
    main(*sys.argv[1:])
