"""A real installation, driven from outside as its users would. The benchmarks use it too."""

import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress

import httpx
import psutil
import psycopg


def eventually(probe, seconds=40):
    """The probe's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def redis_server(port):
    command = [shutil.which("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if "ready to accept" in line.lower())
            yield process
        finally:
            process.kill()


class Installation:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "installed"
        self.workspace = folder / "workspace"
        self.log = folder / "up.log"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None
        self.clients = []
        self.environment = {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith(("AILAB_", "DJANGO_"))
            },
            "AILAB_EMBEDDER": "none",
            "AILAB_HOME": str(self.home),
            "AILAB_WORKSPACE": str(self.workspace),
            "AILAB_READ_ROOTS": str(folder / "lab"),
        }

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for client in self.clients:
            client.close()
        if self.process and self.process.poll() is None:
            self.kill()
        if self.log.exists() and "PYTEST_CURRENT_TEST" in os.environ:
            print(self.log.read_text())

    def ailab(self, *arguments):
        command = [sys.executable, "-m", "ailab", *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=600)

    def start(self, *arguments):
        with self.log.open("w") as log:
            command = [sys.executable, "-m", "ailab", "up", "--port", str(self.port), *arguments]
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        eventually(lambda: "Ctrl+C" in self.log.read_text() or self.process.poll() is not None)
        assert self.client().get("/health").json() == {"status": "ok"}
        return self

    def printed(self, label):
        return re.search(rf"^  {label} +(.+)$", self.log.read_text(), re.MULTILINE)[1]

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.clients.append(httpx.Client(base_url=self.url, headers=headers, timeout=70, trust_env=False))
        return self.clients[-1]

    def member(self, name, role):
        return self.client(self.ailab("token", "create", name, "--role", role).stdout.strip())

    def sql(self, query):
        url = self.environment.get("AILAB_DATABASE_URL")
        with closing(
            psycopg.connect(url) if url else sqlite3.connect(self.home / "ailab.sqlite3")
        ) as database:
            return database.execute(query).fetchall()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def service(self, name):
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if name in child.cmdline():
                    return child
        return None

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(30)

    def kill(self):
        everything = [psutil.Process(self.process.pid), *self.descendants()]
        for process in everything:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        eventually(lambda: all(map(is_gone, everything)))
