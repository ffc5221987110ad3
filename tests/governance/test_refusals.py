"""An agent that is refused in a loop cannot fill the disk."""

import pytest

from ailab.core.errors import Conflict, TooMany
from governance.admission import refusals
from modes.actions import write_mode

pytestmark = pytest.mark.postgresql


def test_the_same_refusal_is_stored_once(api, bot, workspace, trail, later):
    def refuse(command="sudo ls"):
        answer = api(bot).post("/api/commands/propose", {"command": command})
        assert answer.status_code == 422
        return answer.json()["proposal"]["id"]

    [first] = {refuse() for _ in range(5)}
    assert [event for event, _ in trail(proposal=first)] == ["command_refused", "command_repeated"]
    assert refuse("sudo id") != first
    later(minutes=11)
    assert refuse() != first


def test_a_proposal_that_is_turned_away_again_is_audited_once(propose, ada, trail):
    write_mode("readonly", actor=ada)
    for _ in range(5):
        with pytest.raises(Conflict):
            propose("uname")
    assert len(trail(event_type="command_refused")) == 1


def test_refusals_are_rationed_and_good_proposals_are_not(propose, rival, monkeypatch, trail, later):
    monkeypatch.setattr(refusals, "MOST_REFUSALS", 3)
    for number in range(3):
        propose(f"sudo ls {number}")
    for number in range(3, 9):
        with pytest.raises(TooMany, match="This one: `sudo`"):
            propose(f"sudo ls {number}")
    assert len(trail(event_type="command_refused")) == 4
    assert propose("uname").status == "pending"
    assert propose("sudo ls", actor=rival).status == "refused"
    later(minutes=61)
    assert propose("sudo ls 9").status == "refused"
