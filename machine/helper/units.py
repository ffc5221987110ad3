"""The step `@as-before`, which ends an undo: a unit that was running is running."""

import time
from collections.abc import Callable

from machine.helper import programs
from machine.helper.definitions import find_program
from machine.helper.reading import identity

# Seconds. A unit that has a bad configuration may still start, and end a moment later.
STEADY_FOR = 2


def _systemctl(verb: str, unit: str, timeout: int) -> tuple[int, str]:
    return programs.run(["systemctl", verb, "--", unit], find_program("systemctl"), timeout, identity())


def is_running(unit: str, timeout: int) -> bool:
    return _systemctl("is-active", unit, timeout)[0] == 0


def _revive(unit: str, timeout: int) -> tuple[bool, str]:
    """A reload comes first, since a program that rejects one goes on running."""
    _systemctl("reset-failed", unit, timeout)
    _, output = _systemctl("reload-or-restart", unit, timeout)
    time.sleep(STEADY_FOR)
    return is_running(unit, timeout), output


def as_before(
    unit: str, timeout: int, *, was_running: bool, redo: Callable[[], str] | None
) -> tuple[int, str]:
    """`redo` restores the file again, for a unit that cannot start with the one that was put back."""
    if not was_running:
        return 0, _systemctl("try-reload-or-restart", unit, timeout)[1]
    runs, output = _revive(unit, timeout)
    if runs:
        return 0, output
    if redo:
        output += f"ailab: {unit} does not start with the file that was put back. {redo()}\n"
        output += _revive(unit, timeout)[1]
    return 1, output
