from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe
from django_filters import CharFilter, Filter, FilterSet
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ailab.core.models import AuditEntry, Node
from ailab.core.permissions import Permission
from ailab.core.rest.fields import Form, Page, Text, Time, page
from ailab.core.rest.params import params
from ailab.core.rest.schema import reads


@require_safe
def health(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


class AuditQuery(Page):
    event_type = Text(required=False)
    actor = Text(required=False)
    proposal = Text(required=False)
    since = Time(required=False)
    until = Time(required=False)


class AuditFilter(FilterSet):  # type: ignore[misc]
    event_type = CharFilter()
    actor = CharFilter()
    proposal = CharFilter()
    since = Filter("timestamp", "gte")
    until = Filter("timestamp", "lt")


class AuditRecord(Form):
    seq = serializers.IntegerField()
    timestamp = serializers.FloatField()
    event_type = Text()
    actor = Text()
    payload = serializers.DictField()
    prev_hash = Text()
    hash = Text()
    v = serializers.IntegerField(help_text="The version of the entry's format.")


class AuditPage(Form):
    total = serializers.IntegerField()
    entries = AuditRecord(many=True)


class Audit(APIView):
    needs = [Permission.READ_AUDIT]

    @reads(AuditQuery, AuditPage)
    def get(self, request: Request) -> Response:
        """The audit trail, newest first."""
        asked = params(request, AuditQuery)
        entries = AuditFilter(asked, AuditEntry.objects.order_by("-seq")).qs
        return Response({"total": entries.count(), "entries": [row.record for row in page(entries, asked)]})


class NodeSerializer(Form):
    name = Text()
    host = Text()
    confinement = Text()
    heartbeat_at = Time()
    online = serializers.BooleanField()


class NodeList(Form):
    total = serializers.IntegerField()
    nodes = NodeSerializer(many=True)


class Nodes(APIView):
    needs = [Permission.PROPOSE, Permission.READ_COMMANDS]

    @reads(None, NodeList)
    def get(self, request: Request) -> Response:
        """The nodes that have had a worker, with its last heartbeat."""
        found = list(Node.objects.all())
        return Response(NodeList({"total": len(found), "nodes": found}).data)
