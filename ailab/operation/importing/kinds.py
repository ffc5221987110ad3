"""What each kind of line becomes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ailab.core.audit import SYSTEM, Event, audit
from ailab.core.models import AuditEntry
from ailab.core.nodes import LOCAL
from ailab.core.rest.fields import Form
from ailab.core.text.cleaning import digest
from ailab.core.text.redaction import redact, redact_json
from ailab.operation.importing import forms
from governance.models import WAITING, Proposal, Revision, Run, Status
from governance.proposals.lifecycle import record
from incidents.actions import report
from incidents.intake import history
from incidents.models import CognitiveRecord, RoutingRecord, Severity
from incidents.reports import EventType, Report

# No user can have this name, because user names have no brackets.
IMPORTED = "(imported)"
Lines = Sequence[dict[str, Any]]


@dataclass(frozen=True)
class Kind:
    """Recognised by its file's name or, failing that, by one of its `telltales` among a line's fields."""

    name: str
    telltales: tuple[str, ...]
    form: type[Form]
    store: Callable[[Lines], object]


def store_routing(lines: Lines) -> None:
    history.add_routing([RoutingRecord(**line) for line in lines], actor=SYSTEM, imported=True)


def store_cognitive(lines: Lines) -> None:
    history.add_cognitive([CognitiveRecord(**line) for line in lines], actor=SYSTEM, imported=True)


def offline_nodes(state: dict[str, Any]) -> Iterator[Report]:
    names = {node["host"]: node["name"] for node in state["nodes"] if node["host"]}
    lists = [
        ("nodes", EventType.NODE_FAILURE, Severity.CRITICAL),
        ("discovered_nodes", EventType.NODE_OFFLINE, Severity.WARNING),
    ]
    for field, event_type, severity in lists:
        for node in (node for node in state[field] if not node["online"]):
            name = node["name"] or names.get(node["host"]) or node["host"]
            moment = node["discovered_at"] or state["timestamp"]
            yield Report(
                event_type,
                severity,
                name,
                node["backend"],
                node["error"] or node["status"],
                "cluster_state",
                moment,
                fingerprint=digest(ascii((field, name, node["backend"], moment.timestamp()))),
                names=(node["host"],),
            )


def store_cluster(lines: Lines) -> None:
    report((each for state in lines for each in offline_nodes(state)), imported=True, actor=SYSTEM)


def store_audit(lines: Lines) -> None:
    """An old line cannot join the chain in the past, so a new entry quotes it."""
    # Lines of this installation's own mirror are in the chain already.
    own = set(
        AuditEntry.objects.filter(pk__in=[line["seq"] for line in lines]).values_list("hash", flat=True)
    )
    for line in (line for line in lines if line["hash"] not in own):
        original = {
            "timestamp": line["timestamp"].timestamp(),
            "event_type": line["event_type"],
            "payload": line["payload"],
        }
        audit(Event.IMPORTED, actor=IMPORTED, imported=True, original=redact_json(original))


def store_mode(lines: Lines) -> None:
    store_audit(
        [
            {
                "timestamp": line["updated_at"],
                "event_type": Event.MODE_SWITCHED,
                "seq": 0,
                "hash": "",
                "payload": line | {"updated_at": line["updated_at"].timestamp()},
            }
            for line in lines
        ]
    )


def store_proposals(lines: Lines) -> None:
    """An id's last line is current. A proposal that was made here is never replaced."""
    for line in lines:
        if Proposal.objects.filter(pk=line["id"], imported=False).exists():
            continue
        if line["status"] in (*WAITING, Status.RUNNING) and (
            Proposal.objects.filter(pk=line["id"]).exclude(status=Status.EXPIRED).exists()
        ):
            continue  # From an older copy of the file, such as a rotated one.
        status = Status.EXPIRED if line["status"] in WAITING else Status(line["status"])
        fields = {
            name: line[name]
            for name in ("reason", "risk", "created_at", "proposed_by", "approved_at", "rejected_at")
        }
        fields |= {
            "status": Status.FAILED if status is Status.RUNNING else status,
            "node": LOCAL,
            "imported": True,
        }
        proposal, _ = Proposal.objects.update_or_create(pk=line["id"], defaults=fields)
        wording = {"author": line["proposed_by"], "command": line["command"], "assessed_risk": line["risk"]}
        proposal.revision, _ = Revision.objects.update_or_create(proposal=proposal, defaults=wording)
        proposal.save(update_fields=["revision"])
        if result := line["result"]:
            times = dict.fromkeys(
                ["started_at", "heartbeat_at", "finished_at"], line["approved_at"] or line["created_at"]
            )
            streams = {"output": redact(result["output"]), "errors": redact(result["errors"])}
            Run.objects.update_or_create(
                proposal=proposal, defaults={"exit_code": result["exit_code"], **streams, **times}
            )
        record(Event.COMMAND_IMPORTED, proposal, actor=IMPORTED, imported=True)


KINDS = [
    Kind("cluster_state", ("nodes", "discovered_nodes"), forms.ClusterState, store_cluster),
    Kind("command_proposals", ("command",), forms.ProposalLine, store_proposals),
    Kind("governance_audit", ("payload",), forms.AuditLine, store_audit),
    Kind("current_mode", ("mode",), forms.ModeFile, store_mode),
    Kind("cognitive_history", ("budget_used",), forms.CognitiveLine, store_cognitive),
    Kind("routing_history", ("latency_ms", "failover", "success"), forms.RoutingLine, store_routing),
]
