import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import django

from testbed.installation import Installation, eventually


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ailab-benchmark-") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()


def set_up_django(folder: Path) -> None:
    os.environ.update(
        DJANGO_SETTINGS_MODULE="ailab.settings",
        AILAB_HOME=str(folder / "installed"),
        AILAB_WORKSPACE=str(folder / "workspace"),
    )
    django.setup()


def medians(
    contenders: Mapping[str, Callable[[int], object]], rounds: int, warm_up: int = 5
) -> dict[str, float]:
    """Median milliseconds of each contender. They take turns, so that noise hits them alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(warm_up + rounds):
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender(number)
            times[name].append((time.perf_counter() - start) * 1000)
    return {name: statistics.median(taken[warm_up:]) for name, taken in times.items()}


def report(what: str, figure: float, most: float, detail: str) -> bool:
    print(
        f"{'met' if figure <= most else 'MISSED':<7}{what}: {figure:.3g} (at most {most:g}); {detail}",
        flush=True,
    )
    return figure <= most


@contextmanager
def running(command: Sequence[str], port: int) -> Iterator[None]:
    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(is_listening, 120)
            yield
        finally:
            process.kill()


def approvals(installation: Installation, count: int, node: str = "local") -> Callable[[int], object]:
    """Proposes `uname` that many times, and returns a step that approves the next and waits for its result."""
    agent, approver = installation.member("proposer", "agent"), installation.member("approver", "approver")
    approver.post("/api/mode/switch?mode=execute&reason=benchmark&ttl=3600")
    # The timeout keeps them apart, since an identical pending proposal would be the same one.
    asked = [
        {"command": "uname -s" if n % 2 else "uname", "timeout": 10 + n // 2, "node": node}
        for n in range(count)
    ]
    waiting = [agent.post("/api/commands/propose", json=each).json()["proposal"]["id"] for each in asked]

    def approve(_: int) -> None:
        assert (
            approver.post(f"/api/commands/approve?id={waiting.pop()}").json()["result"]["output"] == "Linux\n"
        )

    return approve
