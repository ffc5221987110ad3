"""Three simulated years with retention on, and then approvals while a large backlog is pruned."""

import os
import random
import sqlite3
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from ailab.core.audit import SYSTEM
from benchmarks.harness import approvals, report, scratch, set_up_django
from testbed.installation import Installation

# A day's work is done every fifth day. Growth is in proportion to it, and the ratio is not.
EVERY, COMMANDS, KEPT_DAYS = 5, 6, 90
BACKLOG = 100_000
# The tables of audit entries, and those that hold a fix: its incident, evidence, diagnosis and memory.
AUDIT = "core_auditentry"
FIXES = (
    "incidents_incident",
    "incidents_outage",
    "incidents_evidence",
    "assistant_diagnosis",
    "memory_memory",
    "memory_gist",
)


def sizes(home: Path) -> Counter[str]:
    """Bytes that each table's rows and indexes take."""
    query = "SELECT tbl_name, sum(payload) FROM dbstat JOIN sqlite_master USING (name) GROUP BY tbl_name"
    with closing(sqlite3.connect(home / "ailab.sqlite3")) as database:
        return Counter(dict(database.execute(query)))


def live_a_day(day: int, chance: random.Random) -> None:
    from django.utils import timezone

    from ailab.core.actions import ensure_user
    from ailab.core.roles import Role
    from ailab.operation.background import write_mirrors
    from governance import actions
    from governance.admission import Draft
    from governance.proposals import memories
    from governance.runs import recording
    from incidents.actions import report as tell
    from incidents.actions import write_note
    from incidents.evidence.excerpts import Excerpt
    from incidents.models import RoutingRecord
    from incidents.reports import Report
    from modes.actions import write_mode

    bot, ada = ensure_user("bot", Role.AGENT, actor=SYSTEM), ensure_user("ada", Role.APPROVER, actor=SYSTEM)
    if not day:
        write_mode("execute", actor=ada, reason="A benchmark")
    for number in range(COMMANDS):
        proposal = actions.approve(actions.propose(Draft(f"echo {day:04} {number}"), actor=bot)[0], actor=ada)
        recording.start(proposal.pk, proposal.latest.plan_hash, host="here", confinement="none")
        recording.finish(proposal, exit_code=0, output=chance.randbytes(2000).hex(), errors="")
    actions.propose(Draft(f"sudo ls {day:04}"), actor=bot)
    log = Excerpt.of("\n".join(f"ERROR: step {line} of day {day} failed" for line in range(20)))
    [incident] = tell([Report("service_down", node="nas", service="wiki", evidence=log)], actor=SYSTEM)
    tell([Report("recovered", node="nas", service="wiki")], actor=SYSTEM)
    if day % 30 == 0:
        write_note(incident, actor=ada, note=f"Rebuilt the index on day {day}")
    RoutingRecord.objects.bulk_create(
        RoutingRecord(timestamp=timezone.now(), success=True) for _ in range(50)
    )
    memories.catch_up()
    write_mirrors()


def three_years(home: Path) -> list[bool]:
    from ailab.console.models import Notification
    from ailab.core.storage.database import migrate
    from ailab.operation import retention
    from ailab.operation.verification import verify
    from incidents.models import Incident

    migrate()
    start, chance, years, mirrors = datetime.now(UTC) - timedelta(3 * 360), random.Random(0), [], []
    for day in range(0, 3 * 360, EVERY):
        with mock.patch("django.utils.timezone.datetime", wraps=datetime) as clock:
            clock.now.return_value = start + timedelta(day)
            live_a_day(day, chance)
            Notification.objects.update(due_at=None)  # As the notifier would.
            if (day + EVERY) % 30 == 0:
                retention.prune()
        if (day + EVERY) % 360 == 0:
            years.append(sizes(home))
            mirrors.append(sum(path.stat().st_size for path in (home / "state").iterdir()))
    verify()
    added = years[2] - years[1]
    fixes, kept = sum(added[name] for name in FIXES), Incident.objects.exclude(note="").count()
    rest = {name: size for name, size in added.items() if name not in (AUDIT, *FIXES)}
    assert Incident.objects.count() - kept <= KEPT_DAYS / EVERY + 1  # So those tables grew by fixes alone.
    detail = (
        f"audit {added[AUDIT]:,} B, {kept // 3} fixes {fixes:,} B, the rest {rest}; mirrors by year {mirrors}"
    )
    return [
        report(
            "the third year / its audit entries and fixes",
            added.total() / (added[AUDIT] + fixes),
            1.01,
            detail,
            actor=SYSTEM,
        )
    ]


def while_pruning(folder: Path) -> list[bool]:
    from incidents.models import Event, RoutingRecord

    old = datetime.now(UTC) - timedelta(400)
    RoutingRecord.objects.bulk_create(
        (RoutingRecord(timestamp=old, success=True) for _ in range(BACKLOG)), 1000
    )
    Event.objects.bulk_create((Event(timestamp=old, slot=0, message="x" * 200) for _ in range(BACKLOG)), 1000)
    with Installation(folder, embedded=True) as installation, ThreadPoolExecutor(1) as thread:
        approve = approvals(installation.start(), 190)

        def timed() -> float:
            began = time.perf_counter()
            approve(0)
            return (time.perf_counter() - began) * 1000

        quiet = statistics.median(timed() for _ in range(30))
        installation.environment["AILAB_KEEP_DAYS"] = "1"
        pruning, times = thread.submit(installation.ailab, "prune"), []
        while not pruning.done() and len(times) < 160:
            times.append(timed())
        detail = f"{len(times)} approvals, median {statistics.median(times):.0f} / {quiet:.0f} ms. "
        detail += pruning.result().stdout
    return [
        report(
            "the worst approval while pruning / the quiet median",
            max(times) / quiet,
            10,
            detail.strip(),
            actor=SYSTEM,
        )
    ]


def main() -> bool:
    with scratch() as folder:
        os.environ.update(
            AILAB_KEEP_DAYS=str(KEPT_DAYS), AILAB_MIRROR_MB="1", AILAB_MIRROR_FILES="1", AILAB_EMBEDDER="none"
        )
        set_up_django(folder)
        return all([*three_years(folder / "installed"), *while_pruning(folder)])


if __name__ == "__main__":
    sys.exit(not main())
