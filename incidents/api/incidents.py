"""The routes that read incidents, and those that people use to close them."""

from typing import Any, cast

from django.utils import timezone
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ailab.core.models import User
from ailab.core.permissions import Permission
from ailab.core.rest.auth import caller
from ailab.core.rest.fields import page
from ailab.core.rest.params import params
from ailab.core.rest.schema import reads, writes
from ailab.core.roles import require
from incidents import actions, queries
from incidents.analytics import counts, patterns
from incidents.api import serializers as shapes
from incidents.fixes import similar
from incidents.models import Incident
from incidents.reports import Report, tidy
from memory.api import results
from memory.queries import search
from memory.values import Collection


def window(asked: dict[str, Any]) -> counts.Window:
    return counts.Window(
        asked["days"], asked["tz"] or timezone.get_default_timezone(), tidy(asked.get("service", ""))
    )


class IncidentView(APIView):
    needs = [Permission.READ_MEMORY]


class List(IncidentView):
    @reads(shapes.ListForm, shapes.IncidentPage, operation_id="incidents_list")
    def get(self, request: Request) -> Response:
        """Incidents, newest first."""
        asked = params(request, shapes.ListForm)
        found = Incident.objects.filter(
            **{name: tidy(asked[name]) for name in ("severity", "node", "service") if name in asked}
        )
        if "status" in asked:
            found = found.filter(closed_at__isnull=asked["status"] == "open")
        return Response(shapes.IncidentPage({"total": found.count(), "incidents": page(found, asked)}).data)

    @writes(shapes.OpenForm, {201: shapes.IncidentSerializer})
    def post(self, request: Request) -> Response:
        """Open an incident by hand. It lasts until it is resolved."""
        require(caller(request), Permission.RESOLVE)
        incident = actions.open_by_hand(Report(**params(request, shapes.OpenForm)), actor=caller(request))
        return Response(shapes.IncidentSerializer(incident).data, status=201)


def _compared(incident: Incident, reader: User) -> dict[str, Any]:
    found = similar.compare(incident)
    earlier = shapes.SimilarSerializer(found.similar, many=True).data
    shown = {**shapes.IncidentDetail(incident).data, "similar": earlier, "looks_new": found.looks_new}
    for _, more in queries.describing.send(None, incident=incident, reader=reader):
        shown |= cast(dict[str, Any], more)
    if not reader.may(Permission.READ_COMMANDS):
        without_lines = [each | {"line": None} for each in earlier]
        return shown | {"similar": without_lines, "evidence": None, "telling_lines": None}
    return shown | {
        "evidence": [line for each in incident.evidence.all() for line in each.lines],
        "telling_lines": [line.text for line in found.telling],
    }


class Detail(IncidentView):
    @reads(None, shapes.ComparedIncident)
    def get(self, request: Request, id: str) -> Response:
        """One incident, with its events, its evidence and the earlier fixes of its service."""
        return Response(_compared(queries.incident_by_id(id), caller(request)))


class Judge(APIView):
    needs = [Permission.RESOLVE]

    @writes(shapes.JudgeForm, shapes.ComparedIncident)
    def post(self, request: Request, id: str) -> Response:
        """Say whether one of `similar` was the fix for this incident."""
        asked, incident = params(request, shapes.JudgeForm), queries.incident_by_id(id)
        similar.judge(incident, asked["key"], asked["helpful"], actor=caller(request))
        return Response(_compared(incident, caller(request)))


class Resolve(APIView):
    needs = [Permission.RESOLVE]

    @writes(shapes.ResolveForm, shapes.IncidentSerializer)
    def post(self, request: Request, id: str) -> Response:
        """Close an open incident, and say what fixed it."""
        note = params(request, shapes.ResolveForm)["note"]
        incident = actions.resolve(queries.incident_by_id(id), actor=caller(request), note=note)
        return Response(shapes.IncidentSerializer(incident).data)


class Note(APIView):
    needs = [Permission.RESOLVE]

    @writes(shapes.NoteForm, shapes.IncidentSerializer)
    def post(self, request: Request, id: str) -> Response:
        """Write or replace what fixed an incident, open or not."""
        note = params(request, shapes.NoteForm)["note"]
        incident = actions.write_note(queries.incident_by_id(id), actor=caller(request), note=note)
        return Response(shapes.IncidentSerializer(incident).data)


class Search(IncidentView):
    @reads(shapes.IncidentSearchForm, shapes.IncidentResults)
    def get(self, request: Request) -> Response:
        """Search incidents by meaning and keywords."""
        asked = params(request, shapes.IncidentSearchForm)
        found = search(
            asked["q"],
            [Collection.INCIDENTS],
            asked["limit"],
            severity=asked["severity"],
            recallable=asked["recallable"],
        )
        about = {"collection": Collection.INCIDENTS, "severity_filter": asked["severity"] or None}
        return Response(shapes.IncidentResults(about | results(asked["q"], found)).data)


class Analytics(IncidentView):
    @reads(shapes.WindowForm, shapes.Analytics)
    def get(self, request: Request) -> Response:
        """Events by type, severity, node and day, and each service's uptime and time to recovery."""
        return Response(shapes.Analytics(counts.analytics(window(params(request, shapes.WindowForm)))).data)


class Timeline(IncidentView):
    @reads(shapes.TimelineForm, shapes.Timeline)
    def get(self, request: Request) -> Response:
        """Events by day or by hour, empty buckets included."""
        asked = params(request, shapes.TimelineForm)
        buckets = counts.timeline(window(asked), asked["bucket"])
        total = sum(bucket["count"] for bucket in buckets)
        return Response(
            {"total": total, "days": asked["days"], "bucket": asked["bucket"], "timeline": buckets}
        )


class Patterns(IncidentView):
    @reads(shapes.WindowForm, shapes.Patterns)
    def get(self, request: Request) -> Response:
        """Repeated failures, peak hours, the share of critical events, and latency trends."""
        within = window(params(request, shapes.WindowForm))
        found = {
            "patterns": patterns.find_patterns(within),
            "latency_trends": patterns.latency_trends(within),
        }
        return Response(shapes.Patterns({**found, "days": within.days, "generated_at": within.end}).data)


class Watchdog(IncidentView):
    @reads(None, shapes.WatchdogSerializer)
    def get(self, request: Request) -> Response:
        """What the watchdog last saw."""
        return Response(shapes.WatchdogSerializer(queries.watchdog()).data)
