"""What systemd says of a unit, and Docker or Podman of a container."""

import subprocess
from collections.abc import Callable
from typing import Any

from incidents.watchdog.states import Result

# The last is called with a container's name and a timeout. It answers with its State, None if it does not
# exist, or why nobody can say. This is no Django signal, because a joined node probes too.
inspectors: list[Callable[[str, float], dict[str, Any] | str | None]] = []


def unit_state(name: str, timeout: float) -> tuple[Result, str]:
    command = ["systemctl", "show", "--property=LoadState,ActiveState,SubState,Result", "--", name]
    try:
        shown = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout)
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    except FileNotFoundError:
        return Result.DEGRADED, "Its state is not known: this machine has no systemd"
    unit = dict(line.partition("=")[::2] for line in shown.stdout.splitlines())
    if "ActiveState" not in unit:
        return Result.DEGRADED, f"Its state is not known: {shown.stderr.strip()[:200]}"
    if unit["ActiveState"] in ("active", "reloading", "refreshing"):
        return Result.UP, ""
    if unit["LoadState"] == "not-found":
        return Result.DOWN, f"There is no unit {name}"
    cause = unit["SubState"] if unit.get("Result", "success") == "success" else unit["Result"]
    is_starting = unit["ActiveState"] == "activating" and not unit["SubState"].startswith("auto-restart")
    return (
        Result.DEGRADED if is_starting else Result.DOWN,
        f"The unit {name} is {unit['ActiveState']} ({cause})",
    )


def container_state(name: str, timeout: float) -> tuple[Result, str]:
    state = inspectors[-1](name, timeout)
    if state is None:
        return Result.DOWN, f"There is no container {name}"
    if isinstance(state, str):
        return Result.DEGRADED, f"Its state is not known: {state}"
    if state.get("Status") != "running":
        cause = "out of memory" if state.get("OOMKilled") else f"exit code {state.get('ExitCode')}"
        return Result.DOWN, f"The container {name} is {state.get('Status')} ({cause})"
    if (state.get("Health") or {}).get("Status") == "unhealthy":
        return Result.DEGRADED, f"The container {name} is unhealthy"
    return Result.UP, ""
