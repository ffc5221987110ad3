from datetime import datetime, timedelta

import pytest
from django.utils import timezone

from incidents.models import Maintenance
from tests.incidents.test_pushes import MADRID, incidents_after_a_tick


def test_a_window_repeats_at_the_same_time_on_the_clock(db, settings):
    settings.TIME_ZONE = "Europe/Madrid"
    first = datetime(2026, 3, 1, 23, 30, tzinfo=MADRID)
    Maintenance.objects.create(node="nas", starts_at=first, ends_at=first + timedelta(hours=1), repeats=7)
    for weeks in (0, 1, 10, 40):
        start = first + timedelta(weeks=weeks)
        covered = [
            bool(Maintenance.at(start + timedelta(minutes=later))) for later in (-1, 0, 59, 60, 24 * 60)
        ]
        assert covered == [False, True, True, False, False]


@pytest.fixture
def window(db):
    now = timezone.now()
    return Maintenance.objects.create(
        node="nas", starts_at=now - timedelta(minutes=5), ends_at=now + timedelta(hours=1)
    )


@pytest.mark.postgresql
@pytest.mark.parametrize(("beats", "opened"), [([0], [("", 1)]), ([0, 1], []), ([0, 1, 0], [("", 1)])])
def test_a_failure_that_is_told_once_opens_its_incident_if_it_outlasts_the_window(
    window, kuma, later, beats, opened
):
    for status in beats:
        kuma(status, url="http://nas/wiki")
    assert incidents_after_a_tick() == []
    later(minutes=61)
    assert incidents_after_a_tick() == incidents_after_a_tick() == opened


def test_an_event_dated_before_the_window_is_kept(window, fail):
    assert fail([], timestamp=(window.starts_at - timedelta(minutes=1)).timestamp())
