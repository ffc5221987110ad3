"""Runs an approved proposal at most once, and ends those that nobody else will."""

import logging
import socket
import threading
import time
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.db import DatabaseError, connection
from django.db.models import F, QuerySet
from django.utils import timezone

from ailab.core.audit import SYSTEM, Event, audited
from ailab.core.doorbell import ring
from ailab.core.errors import AppError
from ailab.core.models import AuditEntry, Node
from ailab.core.nodes import commands_queue, is_here
from ailab.core.storage import is_full
from ailab.core.text import digest
from governance import node, repairs, standing
from governance.actions import dispatch
from governance.admission import AGAIN, readmit, vouch
from governance.host import Refused
from governance.lifecycle import advance, record, refuse
from governance.models import UNFINISHED, Proposal, Run, StandingApproval, Status, overdue
from governance.policy.risk import outside_the_logs
from governance.policy.verdict import Refusal
from governance.repairs import RepairExecution
from governance.sandbox.execution import KILLED, Execution
from modes.queries import guard
from modes.rules import Capability, Mode

logger = logging.getLogger(__name__)

GLANCE = 0.2
# A result outlasts a restart of the database, or a day with a full disk. One attempt a second.
SAVE_ATTEMPTS = 24 * 3600
HEARTBEAT = 2
PRESUMED_DEAD = timedelta(seconds=10)
# After a database outage every run looks dead, and a live one needs this many seconds to show that it is not.
_SECOND_LOOK = 2 * HEARTBEAT
RING_AGAIN_AFTER = timedelta(seconds=2)

shutting_down = threading.Event()
# Each silent run with its last heartbeat, and when a sweep first found it so.
suspects: dict[tuple[str, datetime], float] = {}
# The proposals that this process has in hand.
_in_hand: set[str] = set()
_AnyExecution = Execution | RepairExecution


def run(proposal_id: str) -> None:
    if shutting_down.is_set() or (claimed := claim(proposal_id)) is None:
        return
    _in_hand.add(proposal_id)
    try:
        _run(*claimed)
    finally:
        _in_hand.discard(proposal_id)


def resume(proposal_id: str) -> None:
    """Take up a repair that its worker has left. This starts nothing but the undo that was approved with it."""
    left = Proposal.objects.whole().filter(pk=proposal_id, repair_run__in=repairs.to_resume()).first()
    if left is None or not is_here(left.node) or shutting_down.is_set() or proposal_id in _in_hand:
        return
    _in_hand.add(proposal_id)
    try:
        execution = RepairExecution(left, shutting_down, resumes=True)
        _save_result(left, execution, execution.run())
    finally:
        _in_hand.discard(proposal_id)


def _run(proposal: Proposal, execution: _AnyExecution) -> None:
    exit_code = None
    monitor = Monitor(proposal, execution)
    with monitor:
        try:
            exit_code = execution.run()
        except (AppError, OSError) as error:
            execution.say(f"the sandbox failed: {error}")
    if execution.timed_out:
        execution.say(f"stopped at its timeout of {execution.plan.timeout} s")
    elif execution.stopping.is_set() and exit_code == KILLED:
        execution.say(monitor.why_stopped)
    _save_result(proposal, execution, exit_code)


def _save_result(proposal: Proposal, execution: _AnyExecution, exit_code: int | None) -> None:
    for attempts_left in reversed(range(SAVE_ATTEMPTS)):
        try:
            with audited():
                finish(proposal, exit_code=exit_code, timed_out=execution.timed_out, **streams(execution))
                if isinstance(execution, RepairExecution):
                    execution.conclude()
            break
        except DatabaseError:
            connection.close()
            if not attempts_left or shutting_down.wait(1):
                raise


def claim(proposal_id: str) -> tuple[Proposal, _AnyExecution] | None:
    """Check everything again, and mark the proposal as running before anything starts."""
    proposal = Proposal.objects.whole().in_status(Status.APPROVED).filter(pk=proposal_id).first()
    if proposal is None or not is_here(proposal.node):
        return None
    if proposal.repair:
        repairs.cancel_needless(Proposal.objects.filter(pk=proposal_id))
    try:  # Before the lock, since a stale mount could block this for good.
        plan, accesses = readmit(proposal)
        execution = (
            RepairExecution(proposal, shutting_down)
            if plan.repair
            else Execution(plan, accesses, node.confinement())
        )
    except (Refusal, AppError) as refusal:
        with audited():
            if proposal := Proposal.objects.in_status(Status.APPROVED).filter(pk=proposal_id).first():
                refuse(proposal, Status.APPROVED, actor=SYSTEM, reason=str(refusal))
        return None
    return _start(proposal_id, execution)


@audited()
def _start(proposal_id: str, execution: _AnyExecution) -> tuple[Proposal, _AnyExecution] | None:
    proposal = Proposal.objects.whole().in_status(Status.APPROVED).filter(pk=proposal_id).first()
    if proposal is None:
        return None
    try:
        guard(Capability.RUN)
        if vouch(proposal) != execution.plan:
            raise Refusal("", "has changed since it was checked", AGAIN)
        covering = _check_approval(proposal)
        if isinstance(execution, RepairExecution):
            repairs.begin(proposal)
        elif covering and covering.scope == StandingApproval.Scope.READS:
            _keep_to_reads(execution)
    except (Refusal, Refused, AppError) as refusal:
        refuse(proposal, Status.APPROVED, actor=SYSTEM, reason=str(refusal))
        return None
    Run.objects.create(proposal=proposal, host=socket.gethostname(), confinement=str(execution.confinement))
    proposal = advance(proposal, Status.APPROVED, to=Status.RUNNING)
    record(
        Event.EXECUTION_STARTED,
        proposal,
        actor=SYSTEM,
        host=proposal.run.host,
        approved_by=proposal.decided_by,
    )
    return proposal, execution


def _keep_to_reads(execution: Execution) -> None:
    """Nobody has seen this plan, and a path in it may have become a folder since it was proposed."""
    if folders := outside_the_logs(path for access in execution.accesses for path in access.searches):
        raise Refusal(folders[0], "has become a folder, and a person must approve searching it", AGAIN)
    execution.accesses = [replace(access, named_only=True) for access in execution.accesses]


def _check_approval(proposal: Proposal) -> StandingApproval | None:
    """Refuse unless the approval still holds. If it was given in advance, return that."""
    entries = AuditEntry.objects.order_by("-seq")
    approval = entries.filter(proposal=proposal.pk, event_type=Event.COMMAND_APPROVED).first()
    if approval is None or not proposal.decisions.filter(approves=True, revision=proposal.latest).exists():
        raise Refusal("", "has no approval on record", AGAIN)
    # By the trail's order, because the machines' clocks may differ.
    switches = entries.filter(event_type=Event.MODE_SWITCHED, seq__gt=approval.seq)
    if any(switch.record["payload"]["mode"] != Mode.EXECUTE for switch in switches):
        raise Refusal("", "was approved in an earlier period of execute mode", AGAIN)
    if proposal.standing_id is None:
        return None
    covering = standing.in_force().filter(pk=proposal.standing_id).first()
    if covering is None or not standing.covers(covering, proposal):
        raise Refusal("", f"was approved by standing approval {proposal.standing_id}, which has ended", AGAIN)
    return covering


@audited()
def finish(proposal: Proposal, **result: Any) -> None:
    """A run that was given up for lost gets its real result too, if that comes."""
    proposal = Proposal.objects.whole().get(pk=proposal.pk)
    is_late = proposal.status != Status.RUNNING
    if is_late and (result["exit_code"] is None or proposal.run.exit_code is not None):
        return
    Run.objects.filter(proposal=proposal).update(finished_at=timezone.now(), **result)
    unsuccessful = Status.CANCELLED if proposal.cancelled_by else Status.FAILED
    outcome = Status.EXECUTED if result["exit_code"] == 0 else unsuccessful
    proposal = advance(proposal, Status(proposal.status), to=outcome)
    ended = proposal.run
    digests = {"output_sha256": digest(ended.output), "errors_sha256": digest(ended.errors)}
    record(
        Event.EXECUTION_FINISHED,
        proposal,
        actor=SYSTEM,
        exit_code=ended.exit_code,
        timed_out=ended.timed_out,
        **digests,
        **({"late": True} if is_late else {}),
    )


def streams(execution: _AnyExecution) -> dict[str, Any]:
    (output, dropped_output), (errors, dropped_errors) = execution.output.read(), execution.errors.read()
    return {"output": output, "errors": errors, "dropped_bytes": dropped_output + dropped_errors}


class Monitor(threading.Thread):
    """Saves progress and watches for a cancellation, in a thread so that no database delays a deadline."""

    def __init__(self, proposal: Proposal, execution: _AnyExecution) -> None:
        super().__init__(daemon=True)
        self.proposal = proposal
        self.execution = execution
        self.done = threading.Event()
        self.why_stopped = "cancelled"
        self.saved_size = 0
        self.saved_at = time.monotonic()

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *error: object) -> None:
        self.done.set()
        self.join()

    def run(self) -> None:
        failure = ""
        while not self.done.wait(GLANCE):
            try:
                if why := self._reason_to_stop():
                    self.why_stopped = why
                    self.execution.stopping.set()
                self.save_progress()
            except DatabaseError as error:
                if str(error) != failure:
                    logger.warning("Cannot save the progress of %s: %s", self.proposal, failure := str(error))
                connection.close()
        connection.close()

    def _reason_to_stop(self) -> str:
        if shutting_down.is_set():
            return "stopped, because AI-LAB was shutting down"
        status, cancelled_by = Proposal.objects.values_list("status", "cancelled_by").get(pk=self.proposal.pk)
        if cancelled_by:
            return "cancelled"
        return "" if status == Status.RUNNING else "stopped, because its worker had been taken for dead"

    def save_progress(self) -> None:
        size = self.execution.output.size + self.execution.errors.size
        grown = streams(self.execution) if size != self.saved_size else {}
        if grown or time.monotonic() - self.saved_at > HEARTBEAT:
            unfinished = Run.objects.filter(proposal=self.proposal, finished_at=None)
            unfinished.update(heartbeat_at=timezone.now(), **grown)
            self.saved_size, self.saved_at = size, time.monotonic()


def sweep() -> None:
    """Expire what is overdue, end runs whose worker died, and ring again for what still waits."""
    now = timezone.now()
    # A queue that nobody reads would only grow.
    away = Node.objects.filter(heartbeat_at__lt=now - Node.AWAY_AFTER).values("name")
    if Proposal.objects.filter(status__in=UNFINISHED).exists():
        _sweep_unfinished(now, away)
    for repair in repairs.to_resume().exclude(node__in=away):
        ring("governance.tasks.resume", repair.pk, queue=commands_queue(repair.node))


def _sweep_unfinished(now: datetime, away: QuerySet[Node, Any]) -> None:
    for proposal in Proposal.objects.filter(overdue()):
        expire(proposal)
    _give_up_the_silent()
    unclaimed = Proposal.objects.filter(status=Status.APPROVED, approved_at__lt=now - RING_AGAIN_AFTER)
    for proposal in unclaimed.exclude(node__in=away):
        dispatch(proposal)


def _give_up_the_silent() -> None:
    running = Run.objects.filter(proposal__status=Status.RUNNING)
    silent = running.filter(heartbeat_at__lt=timezone.now() - PRESUMED_DEAD).values_list("pk", "heartbeat_at")
    now, earlier = time.monotonic(), suspects.copy()
    suspects.clear()
    if found := {each: earlier.get(each, now) for each in silent}:
        # Silence says nothing while nothing can be written. Then this fails, and the wait starts again.
        running.filter(pk__in=[pk for pk, _ in found]).update(host=F("host"))
        suspects.update({} if is_full() else found)
    lost = [pk for (pk, _), since in suspects.copy().items() if now - since >= _SECOND_LOOK]
    for proposal in Proposal.objects.filter(pk__in=lost):
        give_up(proposal)


@audited()
def expire(proposal: Proposal) -> None:
    if current := Proposal.objects.filter(overdue(), pk=proposal.pk).first():
        record(
            Event.COMMAND_EXPIRED, advance(current, Status(current.status), to=Status.EXPIRED), actor=SYSTEM
        )


@audited()
def give_up(proposal: Proposal) -> None:
    silent = Run.objects.filter(
        proposal=proposal, finished_at=None, heartbeat_at__lt=timezone.now() - PRESUMED_DEAD
    )
    if lost := silent.first():
        note = (
            "ailab: the worker died or froze while this ran. The outcome is unknown, and it is not retried.\n"
        )
        finish(proposal, exit_code=None, errors=lost.errors + note)
