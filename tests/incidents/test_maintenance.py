from datetime import datetime, timedelta

from incidents.models import Maintenance
from tests.incidents.test_pushes import MADRID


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
