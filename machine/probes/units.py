"""What systemd says of a unit."""

import subprocess

from ailab.core.text.phrases import Phrase
from machine.probes.results import Result


def unit_state(name: str, timeout: float) -> tuple[Result, str]:
    command = ["systemctl", "show", "--property=LoadState,ActiveState,SubState,Result", "--", name]
    try:
        shown = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout)
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    except FileNotFoundError:
        return Result.DEGRADED, Phrase("Its state is not known: {}", "this machine has no systemd")
    unit = dict(line.partition("=")[::2] for line in shown.stdout.splitlines())
    if "ActiveState" not in unit:
        return Result.DEGRADED, Phrase("Its state is not known: {}", shown.stderr.strip()[:200])
    if unit["ActiveState"] in ("active", "reloading", "refreshing"):
        return Result.UP, ""
    if unit["LoadState"] == "not-found":
        return Result.DOWN, Phrase("There is no unit {}", name)
    cause = unit["SubState"] if unit.get("Result", "success") == "success" else unit["Result"]
    is_starting = unit["ActiveState"] == "activating" and not unit["SubState"].startswith("auto-restart")
    return (
        Result.DEGRADED if is_starting else Result.DOWN,
        Phrase("The unit {} is {} ({})", name, unit["ActiveState"], cause),
    )
