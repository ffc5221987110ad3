"""One job on a joined node. The server claims, times and audits it; the node rechecks, runs and remembers it."""

import logging
import math
import secrets
import sqlite3
import time
from contextlib import suppress
from typing import TypeVar

from ailab.core.errors import AppError, Unavailable
from ailab.core.text.cleaning import shorten
from ailab.core.text.phrases import Phrase
from machine.node import running
from machine.node.joined.connection import Connection
from machine.node.joined.journal import Journal
from machine.node.messages import Decline, Instruction, Job, Message, Output, Progress, Result, Start, Started
from machine.node.running import shutting_down
from machine.policy.plan import Plan

logger = logging.getLogger(__name__)

Reply = TypeVar("Reply", bound=Message)
_UNKNOWN_NODE = 401
# Seconds. A job that could not be started by then is checked afresh when the server offers it again.
_RECHECK_LASTS = 15


class ServerLink:
    glance = 0.5

    def __init__(self, job: str, server: Connection, journal: Journal) -> None:
        self.job, self.server, self.journal = job, server, journal

    def refuse(self, reason: str) -> None:
        self._post("decline", Decline(reason=shorten(reason, 4000)), Message)

    def start(self, plan: Plan, confinement: str) -> bool:
        asking = Start(attempt=secrets.token_hex(16), plan_hash=plan.hash, confinement=confinement)
        if not self._insist("start", asking, Started, seconds=_RECHECK_LASTS).may_run:
            return False
        try:
            self.journal.begin(self.job)
        except sqlite3.Error as error:
            why = f"ailab: it did not run, because its node cannot write down what it runs: {error}\n"
            self._insist("finish", Result(exit_code=None, errors=why), Message)
            return False
        return True

    def progress(self, grown: Output | None) -> str:
        try:
            return self._post("progress", Progress(grown=grown), Instruction).stop
        except Unavailable:
            raise
        except AppError as error:
            return f"stopped. {error}"

    def finish(self, result: Result) -> None:
        try:
            self.journal.keep(self.job, result)
        except sqlite3.Error as error:  # The command may have filled the disk.
            logger.warning("Only memory holds the result of %s: %s", self.job, error)
            self._insist("finish", result, Message)
        else:
            with suppress(AppError):  # It is sent again after each poll.
                self.deliver(result)

    def deliver(self, result: Result) -> None:
        try:
            self._post("finish", result, Message)
        except AppError as error:
            if isinstance(error, Unavailable) or error.status == _UNKNOWN_NODE:
                raise
            logger.warning("The server will not take the result of %s: %s", self.job, error)
        self.journal.forget_result(self.job)

    def _post(self, step: str, message: Message, reply: type[Reply]) -> Reply:
        return self.server.post(f"jobs/{self.job}/{step}", message, reply)

    def _insist(self, step: str, message: Message, reply: type[Reply], seconds: float = math.inf) -> Reply:
        deadline = time.monotonic() + seconds
        while True:
            try:
                return self._post(step, message, reply)
            except Unavailable:
                if shutting_down.wait(1) or time.monotonic() > deadline:
                    raise


def run(job: Job, server: Connection, journal: Journal) -> None:
    link = ServerLink(job.id, server, journal)
    if journal.has_begun(job.id):
        link.refuse(Phrase("Its node has run this once already, and the server has lost its record of that."))
    elif not shutting_down.is_set() and (execution := running.claim(job, link)):
        running.see_through(running.Monitor(execution, link))
