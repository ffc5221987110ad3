"""Asks a service's checks, before a repair and after it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ailab.core import nodes
from ailab.core.errors import Unavailable
from ailab.core.text.cleaning import storable
from ailab.core.text.redaction import redact
from governance.models import RepairRun
from governance.nodes import questions
from governance.repairs.services import checks_of
from incidents.models import Check
from incidents.watchdog.at_once import probe_at_once
from machine.probes.results import Outcome as Probed
from machine.probes.results import Result

# Seconds. A service that crashes as it starts can pass one probe.
STEADY_FOR = 2
SHORTEST_PAUSE, LONGEST_PAUSE = 0.25, 3


@dataclass
class Verification:
    run: RepairRun
    # The latest rounds in which every check passed.
    passes: list[dict[Check, Probed]] = field(default_factory=list)

    @property
    def was_failing(self) -> bool:
        return not all(each["passed_before"] for each in self.run.checks)

    @property
    def has_helped(self) -> bool:
        """Some check does better than before, and none worse."""
        changes = [each["health"] - each["health_before"] for each in self.run.checks]
        return any(changes) and min(changes) >= 0

    @property
    def failures(self) -> list[str]:
        return [f"{each['name']}: {each['detail']}" for each in self.run.checks if each["passes"] is False]

    def look_before(self) -> None:
        found = _probe(checks_of(self.run.node, self.run.service), self.run.node)
        self._save(
            [
                {"id": check.pk, "name": check.name, "passed_before": _passed(probed), "passes": None}
                | {"detail": _detail(probed), "health_before": _health(probed), "health": _health(probed)}
                for check, probed in found.items()
            ]
        )

    def wait(self, seconds: float, *, must_end: Callable[[], bool]) -> bool | None:
        """Whether every check passed in time, and went on passing. None if that cannot be said."""
        began = steady_since = time.monotonic()
        while (found := self._look()) is not None:
            now = time.monotonic()
            if not all(map(_passed, found.values())):
                self.passes.clear()
                if now - began >= seconds:
                    return False
            else:
                steady_since = steady_since if self.passes else now
                self.passes.append(found)
                if now - steady_since >= STEADY_FOR:
                    return True
            if must_end():
                break
            pause = 2 * SHORTEST_PAUSE if self.passes else min((now - began) / 10, LONGEST_PAUSE)
            time.sleep(max(pause, SHORTEST_PAUSE))
        return None

    def _look(self) -> dict[Check, Probed] | None:
        """None if a check has been removed or cannot be asked, since the rest would then prove too little."""
        checks = list(Check.objects.filter(enabled=True, pk__in=[each["id"] for each in self.run.checks]))
        if any(each["health_before"] == 0 for each in self.run.checks):
            for (
                check
            ) in checks:  # The repair is for an outage, and cannot be asked to renew a certificate too.
                check.certificate_days = 0
        found = _probe(checks, self.run.node)
        if not found or len(found) < len(self.run.checks):
            return None
        now = {
            check.pk: {"passes": _passed(probed), "detail": _detail(probed), "health": _health(probed)}
            for check, probed in found.items()
        }
        self._save([each | now[each["id"]] for each in self.run.checks])
        return found

    def _save(self, checks: list[dict[str, Any]]) -> None:
        if checks != self.run.checks:
            self.run.checks = checks
            RepairRun.objects.filter(pk=self.run.pk, ended_at=None).update(checks=checks)


def _probe(checks: list[Check], repaired: str) -> dict[Check, Probed]:
    """A check is left out if the node that probes it does not answer.

    For the repaired node that raises Unanswered instead, so that the verdict and the undo wait for its return.
    """
    joined = nodes.joined_names()
    found = probe_at_once([check for check in checks if check.runs_on not in joined])
    for node in joined:
        own = [check for check in checks if check.runs_on == node]
        try:
            found.update(zip(own, questions.probe(node, own), strict=True))
        except Unavailable as error:
            if node == repaired and isinstance(error, questions.Unanswered):
                raise
    return found


def _passed(probed: Probed) -> bool:
    return probed.result is Result.UP


def _health(probed: Probed) -> int:
    return {Result.UP: 2, Result.DOWN: 0}.get(probed.result, 1)


def _detail(probed: Probed) -> str:
    return "" if _passed(probed) else redact(storable(probed.detail))
