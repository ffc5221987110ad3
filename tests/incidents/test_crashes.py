"""The test host has real units and containers that crash. Here the probes' times are chosen."""

from datetime import UTC, datetime

import pytest

from incidents.models import Check
from incidents.watchdog.crashes import seconds_to_watch, with_crashes
from machine.helper.lives import Life
from machine.probes.results import Outcome, Result


def probed(check, second, *, lives, until=10**6):
    """Of a service that crashes each `lives` seconds, until that second."""
    restarts = min(second, until) // lives
    life = Life(True, second - restarts * lives, restarts)
    return with_crashes(check, Outcome(Result.UP, "", life=life), datetime.fromtimestamp(10**9 + second, UTC))


@pytest.mark.parametrize("interval", [5, 60])
@pytest.mark.parametrize("lives", [3, 20, 100])
def test_a_loop_is_down_until_a_process_has_outlived_it(interval, lives):
    check = Check()
    seen = {
        second: probed(check, second, lives=lives, until=900).result for second in range(1, 1400, interval)
    }
    assert {result for second, result in seen.items() if 400 < second < 900} == {Result.DOWN}
    assert {result for second, result in seen.items() if second > 900 + 2 * lives + interval} == {Result.UP}


def test_restarts_long_ago_or_far_apart_are_no_loop():
    check = Check()
    assert {probed(check, second, lives=3600).result for second in range(90_000, 110_000, 60)} == {Result.UP}
    assert seconds_to_watch(check, Life(True, 3000, 30)) == 0


def test_a_repair_is_watched_for_longer_than_the_crashes_took():
    check = Check()
    latest = [probed(check, second, lives=20) for second in range(1, 200, 7)][-1]
    assert seconds_to_watch(check, latest.life) == pytest.approx(40, abs=2)
    assert seconds_to_watch(Check(), Life(False, 20, has_crashed=True)) == 40
    assert seconds_to_watch(Check(), Life(False, 280, has_crashed=True)) == 560
