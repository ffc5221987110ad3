"""Finds an incident's cause: code gathers evidence, rules and memory read it, and a model may try after them.

Triage proposes the runbook's commands, and they become the diagnosis's first steps.
"""

from ailab.assistant.diagnosis.actions import diagnose, notice, stop
from ailab.assistant.diagnosis.calling import trusted_targets
from ailab.assistant.diagnosis.model import QUEUE, think
from ailab.assistant.diagnosis.report import Report, describe, likeness, report_on
from ailab.assistant.diagnosis.running import advance_all, look_again
from ailab.assistant.diagnosis.trial import try_out

__all__ = [
    "QUEUE",
    "Report",
    "advance_all",
    "describe",
    "diagnose",
    "likeness",
    "look_again",
    "notice",
    "report_on",
    "stop",
    "think",
    "trusted_targets",
    "try_out",
]
