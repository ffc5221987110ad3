"""Turns what the commands printed into the lines that rules read, without those of earlier troubles."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from ailab.assistant.diagnosis.reads import written_at
from ailab.assistant.diagnosis.rules import Line, Lines, rules
from ailab.assistant.diagnosis.subject import Subject
from ailab.assistant.models import Step
from incidents.evidence.excerpts import Excerpt
from incidents.evidence.lines import Alarm, alarm_of, pattern_of

LOGS = ("log file", "journal", "container log", "validator", "answer")
_BY_SYSTEMD = re.compile(r"^\S+ \S+ systemd\[\d+\]: ")
_START = re.compile(rf"{_BY_SYSTEMD.pattern}Start(?:ing|ed) ")
_STAMP = re.compile(r"^\W?([12]\d{3})[-/](\d\d)[-/](\d\d)[T ](\d\d):(\d\d):(\d\d)")
_LATEST_ALARMS, _WITHOUT_TIMES = 2, 10
# A service has got past an error if this many lines of ordinary work follow it.
_GOING_ON = 3
_STARTING = timedelta(seconds=2)
_FATAL = re.compile(r"(?i)\b(?:fatal|panic|emerg|crit(?:ical)?)\b")
# A stack trace, or the shutting down itself.
_NOT_WORK = re.compile(
    r'(?i)(?:^|: )(?:\s|at |File ")|\b(?:stop|shut|exit|clos|terminat|abort|bye|deten|cerr|sal[ie])|\.go:\d+ '
)
# A file explains a full disk if it is this much of it.
_LARGE_SHARE = 0.2


@dataclass(frozen=True)
class Sorted:
    whole: Lines
    # The same, with only the end of the log.
    latest: Lines


def current_lines(step: Step, subject: Subject, steps: Sequence[Step]) -> list[str]:
    """Masked and bounded."""
    lines = _of_this_trouble(step, subject, steps)
    states = (each.printed for each in steps if each.source == "state")
    has_ended = any(re.search(rules().words["dead"], state) for state in states)
    if step.source not in LOGS:
        return lines
    # One that still runs gets past all its errors, so only those of its start are passed over.
    judged = len(lines) if has_ended else _lines_of_its_start(lines)
    return [*_without_outlived(lines[:judged]), *lines[judged:]]


def _lines_of_its_start(lines: list[str]) -> int:
    stamps = _stamps(lines)
    if 0 not in stamps or not _START.match(lines[0]):
        return 0
    return next((number for number, stamp in stamps.items() if stamp > stamps[0] + _STARTING), len(lines))


def _without_outlived(lines: list[str]) -> list[str]:
    """An error that it got past, as many log at each start, is not what ended it."""
    kept, work = [], 0
    for line in reversed(lines):
        alarm = Alarm.AFTERMATH if _BY_SYSTEMD.match(line) else alarm_of(line)
        if alarm is Alarm.ROUTINE and not _NOT_WORK.search(line):
            work += 1
        if alarm < Alarm.WARNING or work < _GOING_ON or _FATAL.search(line):
            kept.append(line)
    return kept[::-1]


def _of_this_trouble(step: Step, subject: Subject, steps: Sequence[Step]) -> list[str]:
    lines = list(Excerpt.of(step.printed).lines)
    match step.source:
        case "journal":
            return _last_run(lines)
        case "log file":
            written = written_at(steps)[shlex.split(step.command)[-1]]
            return _last_seconds(lines, written - subject.since.timestamp())
        case "validator":
            return [] if step.succeeded else lines
        case "state" if "inspect" in step.command:
            return lines if step.succeeded else []
    return lines


def _last_run(lines: list[str]) -> list[str]:
    starts = [number for number, line in enumerate(lines) if _START.match(line)]
    # In a loop of restarts, the newest run may have had no time to fail.
    if starts[1:] and starts[-1] == len(lines) - 1 and "Scheduled restart" in "".join(lines[starts[-2] :]):
        starts.pop()
    return lines[max(starts, default=0) :]


def _stamps(lines: list[str]) -> dict[int, datetime]:
    stamps = {}
    for number, line in enumerate(lines):
        if found := _STAMP.match(line):
            with suppress(ValueError):
                stamps[number] = datetime.fromisoformat("{}-{}-{}T{}:{}:{}".format(*found.groups()))
    return stamps


def _last_seconds(lines: list[str], seconds: float) -> list[str]:
    """Counted back from the file's own last line, because its time zone is not known."""
    if not (stamps := _stamps(lines)):
        return lines[-_WITHOUT_TIMES:]
    start = max(stamps.values()) - timedelta(seconds=max(seconds, 0))
    return lines[min(number for number, stamp in stamps.items() if stamp >= start) :]


def sort_lines(
    subject: Subject, steps: Sequence[Step], reported: Lines, healthy: Collection[str] = ()
) -> Sorted:
    """`reported` came with the incident. `healthy` has the patterns that the service also logs when it is well."""
    lines = defaultdict[str, list[Line]](list)
    for step in steps:
        lines[step.source] += [
            Line(text.strip(), step.proposal_id or "") for text in current_lines(step, subject, steps)
        ]
    log = [*reported.get("log", ()), *(line for source in LOGS for line in lines[source])][::-1]
    log = [line for line in log if _BY_SYSTEMD.match(line.text) or pattern_of(line.text) not in healthy]
    own = [line for line in log if not _BY_SYSTEMD.match(line.text)]
    alarms = _distinct(line for line in own if alarm_of(line.text) is Alarm.FAILURE)
    whole = {
        **lines,
        "check": reported.get("check", ()),
        "log": log,
        "alarms": alarms,
        "last words": own[:1],
        "recent changes": [line for line in lines["changes"] if _is_recent(line, subject)],
        "largest file": _largest_file(lines["large files"], lines["disks"]),
    }
    end = alarms[:_LATEST_ALARMS]
    return Sorted(whole, whole | {"log": [*end, *(line for line in log if line not in own)], "alarms": end})


def _distinct(lines: Iterable[Line]) -> list[Line]:
    first: dict[str, Line] = {}
    for line in lines:
        first.setdefault(pattern_of(line.text), line)
    return list(first.values())


def _is_recent(line: Line, subject: Subject) -> bool:
    since = subject.edited_since.timestamp()
    return any(file in line.text and change["changed_at"] > since for file, change in subject.changes.items())


def _largest_file(files: Sequence[Line], disks: Sequence[Line]) -> list[Line]:
    """Its line and that of its disk, if it is a good part of that. Both are in KiB."""
    sizes = [(found, line) for line in files if (found := re.fullmatch(r"(\d+) (/.*)", line.text))]
    used = {
        found[2]: (int(found[1]), line)
        for line in disks
        if (found := re.search(r" (\d+) +\d+% +\S+ +(/.*)", line.text))
    }
    for found, line in sizes[:1]:
        holders = [disk for disk in used if found[2].startswith(disk.rstrip("/") + "/")]
        if holders:
            size, its_disk = used[max(holders, key=len)]
            return [line, its_disk] if int(found[1]) >= _LARGE_SHARE * size else []
    return []
