"""Installs what search by meaning needs into this Python's environment, while the server already runs.

python -m machine.setup.memory CLONE [--behind PID | --torch]
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import tomllib
from pathlib import Path

from ailab.core.process.installing import MEMORY_LOCK
from ailab.core.storage.files import locked

CPU_BUILDS = "https://download.pytorch.org/whl/cpu"
# An embeddings endpoint takes the place of these.
_FOR_THE_MODEL = ("torch", "sentence-transformers")
_TELL_EVERY = 20
_ENDPOINT = (
    "To search by meaning without it, set AILAB_EMBEDDER_URL to an embeddings endpoint, such as Ollama's."
)


def _say(message: str) -> None:
    print(f"Memory: {message}", file=sys.stderr, flush=True)


class _Installer:
    def __init__(self, clone: Path, server: int | None) -> None:
        self.clone, self.server, self.complaint = clone, server, ""
        wanted = tomllib.loads((clone / "pyproject.toml").read_text())["project"]["optional-dependencies"][
            "memory"
        ]
        self.wanted: dict[str, str] = {re.split(r"[^\w-]", each)[0]: each for each in wanted}

    def pip(self, *arguments: str) -> bool:
        command = [sys.executable, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        command += ["--no-input", "--constraint", str(self.clone / "requirements.txt"), *arguments]
        began = told = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as pip:
            try:
                while (printed := _output_of(pip)) is None:
                    if self.server and os.getppid() != self.server:
                        sys.exit("Memory: stopped with the server. The next start goes on from here.")
                    if time.monotonic() - told > _TELL_EVERY:
                        _say(f"still at it, after {(told := time.monotonic()) - began:.0f} s ...")
            finally:
                pip.kill()
        self.complaint = printed.strip().rpartition("\n")[2]
        return pip.returncode == 0

    def cpu_torch(self) -> bool:
        """Alone, so that everything else still comes from the usual index."""
        index = os.environ.get("AILAB_TORCH_INDEX") or CPU_BUILDS
        quickly = ["--retries", "0", "--timeout", "10", "--no-deps", "--only-binary", "torch"]
        return self.pip(*quickly, "--index-url", index, self.wanted["torch"])

    def install(self, *, with_model: bool) -> bool:
        light = [each for name, each in self.wanted.items() if name not in _FOR_THE_MODEL]
        steps = 3 if with_model else 1
        _say(f"installing the index (1 of {steps}). Until it is done, search goes by keywords.")
        if not self.pip(*light):
            _say(f"that failed, and the next start tries again. pip said: {self.complaint}")
            return False
        if not with_model:
            return True
        _say("installing PyTorch (2 of 3).")
        if not self.cpu_torch():
            _say("its CPU build is out of reach, so this takes the usual package, which can be several GB.")
        if not self.pip("--only-binary", "torch", self.wanted["torch"]):
            _say(
                f"PyTorch cannot be installed here, so AI-LAB runs without it. pip said: {self.complaint}\n{_ENDPOINT}"
            )
            return False
        _say("installing the embedder (3 of 3).")
        if not (is_done := self.pip(*self.wanted.values())):
            _say(f"that failed, and the next start tries again. pip said: {self.complaint}\n{_ENDPOINT}")
        return is_done


def _output_of(process: "subprocess.Popen[str]") -> str | None:
    try:
        return process.communicate(timeout=1)[0]
    except subprocess.TimeoutExpired:
        return None


def _forget_half_installed() -> None:
    """pip writes INSTALLER last, and would take a package that was cut short before that for whole."""
    for record in Path(sysconfig.get_path("purelib")).glob("*.dist-info"):
        if not (record / "INSTALLER").exists():
            shutil.rmtree(record)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--behind", type=int, help="end when this process, its parent, does")
    parser.add_argument("--torch", action="store_true", help="only try PyTorch's CPU build")
    options = parser.parse_args()
    installer = _Installer(options.clone, options.behind)
    if options.torch:
        installer.cpu_torch()
        return 0
    from ailab.core.config.source import Source  # It needs python-dotenv, which --torch may run without.

    source = Source.load(os.environ)
    if source.text("EMBEDDER").lower() == "none":
        return 0
    with_model = not source.text("EMBEDDER_URL")
    wanted = f"{with_model} {(options.clone / 'requirements.txt').read_text()} {installer.wanted}"
    stamp = Path(sys.prefix, ".installed-memory")
    with locked(MEMORY_LOCK):
        if stamp.exists() and stamp.read_text() in (wanted, wanted.replace("False", "True", 1)):
            return 0
        os.nice(10)
        _forget_half_installed()
        if installer.install(with_model=with_model):
            stamp.write_text(wanted)
            _say("installed. The server takes it up within half a minute, and needs no restart.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
