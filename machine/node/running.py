"""Runs one job on this machine. A worker and a joined node differ only in their link to the record."""

import logging
import threading
from collections.abc import Collection
from dataclasses import replace
from typing import Protocol

from ailab.core.errors import AppError, Unavailable
from ailab.core.text.phrases import Phrase
from machine.node import this_node
from machine.node.messages import Job, Output, Result
from machine.policy.judge import Access, recheck
from machine.policy.plan import Plan
from machine.policy.risk import outside_the_logs, overwritten
from machine.policy.verdict import Refusal
from machine.sandbox.capture import Capture
from machine.sandbox.execution import COULD_NOT_RUN, KILLED, Execution

logger = logging.getLogger(__name__)

AGAIN = Phrase("Propose it again.")

shutting_down = threading.Event()


class Link(Protocol):
    """One job's way to the record."""

    # Seconds between two reports of progress.
    glance: float

    def refuse(self, reason: str) -> None: ...

    def start(self, plan: Plan, confinement: str) -> bool:
        """Claim it. Of all who ask, one at most is told yes."""

    def progress(self, grown: Output | None) -> str:
        """Returns why it must stop, if it must. Raises Unavailable if the record is out of reach."""

    def finish(self, result: Result) -> None: ...


class Runnable(Protocol):
    """A command in the sandbox, or a repair."""

    plan: Plan
    output: Capture
    errors: Capture
    stopping: threading.Event
    timed_out: bool

    def run(self) -> int | None: ...

    def say(self, message: str) -> None: ...


def recheck_here(plan: Plan, overwrites: Collection[str]) -> list[Access]:
    """Against today's policy and files. A stale mount can block this for good, so hold no lock."""
    for path in (path for stage in plan.stages for path in overwritten(stage)):
        if not plan.dry_run and path not in overwrites:
            raise Refusal(path, "has appeared since the proposal, and would be overwritten", AGAIN)
    return recheck(plan, this_node.policy())


def claim(job: Job, link: Link) -> Execution | None:
    """Check it again, and have it marked as running before anything starts."""
    try:
        execution = _prepare(job)
    except (Refusal, AppError) as refusal:
        link.refuse(str(refusal))
        return None
    return execution if link.start(execution.plan, str(execution.confinement)) else None


def _prepare(job: Job) -> Execution:
    try:
        plan = Plan.from_json(job.plan)
    except ValueError:
        raise Refusal("", "has a plan that its node cannot read", AGAIN) from None
    accesses = recheck_here(plan, job.overwrites)
    if job.is_unseen:
        if folders := outside_the_logs(path for access in accesses for path in access.searches):
            raise Refusal(folders[0], "has become a folder, and a person must approve searching it", AGAIN)
        accesses = [replace(access, named_only=True) for access in accesses]
    return Execution(plan, accesses, this_node.confinement())


def output_of(execution: Runnable) -> Output:
    (output, dropped_output), (errors, dropped_errors) = execution.output.read(), execution.errors.read()
    return Output(output=output, errors=errors, dropped_bytes=dropped_output + dropped_errors)


def result_of(execution: Runnable, exit_code: int | None) -> Result:
    return Result(exit_code=exit_code, timed_out=execution.timed_out, **output_of(execution).model_dump())


class Monitor(threading.Thread):
    """Reports progress and watches for a cancellation, in a thread so that no link delays a deadline."""

    def __init__(self, execution: Runnable, link: Link) -> None:
        super().__init__(daemon=True)
        self.execution, self.link = execution, link
        self.done = threading.Event()
        self.why_stopped = "cancelled"
        self.saved_size = 0

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *error: object) -> None:
        self.done.set()
        self.join()

    def run(self) -> None:
        failure = ""
        while not self.done.wait(self.link.glance):
            if shutting_down.is_set():
                self._halt("stopped, because AI-LAB was shutting down")
            try:
                self.save_progress()
            except Unavailable as error:
                if str(error) != failure:
                    logger.warning("Cannot save a command's progress: %s", failure := str(error))

    def save_progress(self) -> None:
        size = self.execution.output.size + self.execution.errors.size
        if why := self.link.progress(output_of(self.execution) if size != self.saved_size else None):
            self._halt(why)
        self.saved_size = size

    def _halt(self, why: str) -> None:
        self.why_stopped = why
        self.execution.stopping.set()


def see_through(monitor: Monitor) -> None:
    """Run what has been claimed, and hand in its result."""
    execution, exit_code = monitor.execution, None
    with monitor:
        try:
            exit_code = execution.run()
        except (AppError, OSError) as error:
            execution.say(f"the sandbox failed: {error}")
            exit_code = COULD_NOT_RUN if isinstance(execution, Execution) else None
    if execution.timed_out:
        execution.say(f"stopped at its timeout of {execution.plan.timeout} s")
    elif execution.stopping.is_set() and exit_code == KILLED:
        execution.say(monitor.why_stopped)
    monitor.link.finish(result_of(execution, exit_code))
