"""The predecessor's formats."""

from typing import Any

from rest_framework import serializers

from ailab.core.rest.fields import Choice, JSONObject, Lenient, Text, Time
from ailab.core.text.cleaning import storable
from governance.models import Status
from incidents.api import serializers as incidents
from machine.policy.verdict import Risk
from modes.rules import Mode


class AnyText(serializers.CharField):
    """Old output may hold anything, and an id may have been saved as a number."""

    def to_internal_value(self, data: Any) -> str:
        return storable(super().to_internal_value(data))


class RoutingLine(incidents.RoutingForm):
    timestamp = Time()


class CognitiveLine(incidents.CognitiveForm):
    timestamp = Time()


class Result(Lenient):
    success = serializers.BooleanField(default=False)
    exit_code = serializers.IntegerField(default=None, min_value=-(2**31), max_value=2**31 - 1)
    output = AnyText(default="", trim_whitespace=False)
    errors = AnyText(default="", trim_whitespace=False)  # type: ignore[assignment]

    def validate(self, result: dict[str, Any]) -> dict[str, Any]:
        succeeded = result.pop("success")
        return result | {"exit_code": 0} if succeeded and result["exit_code"] is None else result


class ProposalLine(Lenient):
    id = serializers.RegexField(r"^[\w.:-]{1,64}\Z")
    command = AnyText(trim_whitespace=False)
    reason = AnyText(default="")
    risk = Choice(Risk, default=Risk.LOW.value)
    status = Choice(Status.values)
    created_at = Time()
    proposed_by = AnyText(default="", max_length=200)
    approved_at = Time(default=None)
    rejected_at = Time(default=None)
    result = Result(default=None)


class AuditLine(Lenient):
    timestamp = Time()
    event_type = Text(max_length=64)
    payload = JSONObject(default=dict)
    seq = serializers.IntegerField(default=0, min_value=0, max_value=10**15)
    hash = Text(default="")


class ModeFile(Lenient):
    mode = Choice(Mode)
    previous_mode = Text(default="")
    reason = AnyText(default="")
    updated_by = AnyText(default="")
    updated_at = Time()


class ClusterNode(Lenient):
    name = incidents.name()
    host = incidents.name()
    backend = incidents.name()
    online = serializers.BooleanField()
    error = AnyText(default="")
    status = AnyText(default="")
    discovered_at = Time(default=None)


class ClusterState(Lenient):
    timestamp = Time(default=None)
    updated_at = Time(default=None)
    nodes = ClusterNode(many=True, default=list)
    discovered_nodes = ClusterNode(many=True, default=list)

    def validate(self, state: dict[str, Any]) -> dict[str, Any]:
        if not (moment := state["updated_at"] or state["timestamp"]):
            raise serializers.ValidationError("Needs updated_at or timestamp.")
        return state | {"timestamp": moment}
