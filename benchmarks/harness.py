import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import django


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
