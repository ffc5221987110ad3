"""A repair's steps, each with how far it has got."""

import shlex
from dataclasses import dataclass

from django.db import models
from django.utils.translation import gettext_lazy as _

from governance.models import Proposal, Status
from machine.helper.repairs import PARTS


class StepState(models.TextChoices):
    WAITING = "waiting", _("waiting")
    RUNNING = "running", _("running")
    DONE = "done", _("done")
    FAILED = "failed", _("failed")
    UNKNOWN = "unknown", _("unknown")
    SKIPPED = "skipped", _("not run")


@dataclass(frozen=True)
class PlannedStep:
    part: str
    argv: tuple[str, ...]
    state: StepState
    exit_code: int | None

    @property
    def command(self) -> str:
        return shlex.join(self.argv)


def steps_of(proposal: Proposal) -> list[PlannedStep]:
    run = proposal.repair_result
    begun = {(each["part"], each["number"]): each["exit_code"] for each in run.steps} if run else {}

    def state_of(step: tuple[str, int]) -> StepState:
        if (code := begun.get(step)) is not None:
            return StepState.FAILED if code else StepState.DONE
        if proposal.is_finished and proposal.repair_under_way:  # Its worker or its helper is away.
            return StepState.UNKNOWN
        if step in begun:
            return StepState.RUNNING if proposal.status == Status.RUNNING else StepState.UNKNOWN
        return StepState.SKIPPED if proposal.is_finished else StepState.WAITING

    return [
        PlannedStep(part, argv, state_of((part, number)), begun.get((part, number)))
        for part in PARTS
        for number, argv in enumerate(getattr(proposal.repair, part), start=1)
    ]
