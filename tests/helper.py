import os
import shutil
import subprocess
import sys

import pytest

from governance.host import SHIPPED, Helper


class RunningHelper:
    def __init__(self, folder):
        self.definitions, self.socket, self.home = folder / "host.d", folder / "helper.sock", folder / "home"
        shutil.copytree(SHIPPED, self.definitions)

    def start(self):
        options = ["--definitions", self.definitions, "--socket", self.socket]
        return subprocess.Popen(
            [sys.executable, "-m", "ailab", "helper", *options],
            env={**os.environ, "AILAB_HOME": str(self.home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __enter__(self):
        self.process = self.start()
        if "The helper serves" not in (greeting := self.process.stdout.readline()):
            self.stop()
            assert "can change" in greeting, greeting
            pytest.skip(f"Others can write this checkout or this Python. {greeting}")
        return self

    def __exit__(self, *error):
        self.stop()

    def stop(self):
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()

    def define(self, text):
        (self.definitions / "own.toml").write_text(text)
        (self.definitions / "own.toml").chmod(0o644)

    def client(self):
        return Helper(self.socket, self.home)
