from datetime import timedelta

import pytest

from ailab.core.process.background import take_lease

pytestmark = pytest.mark.postgresql


def test_a_lease_has_one_holder_until_it_runs_out(db):
    assert take_lease("job", "a", timedelta(minutes=1))
    assert not take_lease("job", "b", timedelta(minutes=1))
    assert take_lease("job", "a", timedelta(0))
    assert take_lease("job", "b", timedelta(minutes=1))
