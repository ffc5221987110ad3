"""What systemd says of a unit."""

import subprocess
import time

from ailab.core.text.phrases import Phrase
from machine.helper.lives import UNIT_PROPERTIES, Life, monotonic, properties_in
from machine.probes.results import Outcome, Result, unknown

# Seconds.
LONGEST_START = 540


def unit_state(name: str, timeout: float) -> Outcome:
    command = [
        "systemctl",
        "show",
        f"--property=LoadState,SubState,InactiveExitTimestampMonotonic,{UNIT_PROPERTIES}",
        "--",
        name,
    ]
    try:
        shown = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout)
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    except FileNotFoundError:
        return unknown("this machine has no systemd")
    if "ActiveState" not in (unit := properties_in(shown.stdout)):
        return unknown(shown.stderr.strip()[:200])
    if (life := Life.of_unit(unit)).is_running:
        return Outcome(Result.UP, "", life=life)
    if unit["LoadState"] == "not-found":
        return Outcome(Result.DOWN, Phrase("There is no unit {}", name))
    cause = unit["SubState"] if unit.get("Result", "success") == "success" else unit["Result"]
    is_starting = unit["ActiveState"] == "activating" and not unit["SubState"].startswith("auto-restart")
    detail = Phrase("The unit {} is {} ({})", name, unit["ActiveState"], cause)
    if not is_starting:
        return Outcome(Result.DOWN, detail, life=life)
    hangs = time.monotonic() - monotonic(unit, "InactiveExit") > LONGEST_START
    return Outcome(Result.DEGRADED if hangs else Result.STARTING, detail, life=life)
