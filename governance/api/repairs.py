from typing import Any

from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from ailab.core import nodes
from ailab.core.permissions import Permission
from ailab.core.rest.fields import Form, Text
from ailab.core.rest.params import params
from ailab.core.rest.schema import reads, writes
from governance.admission import Draft
from governance.api.commands import CommandView
from governance.api.serializers import Proposed
from governance.models import LONGEST_REASON
from governance.repairs.catalogue import catalogue
from machine.node.repair_lines import line_of


class RepairsForm(Form):
    node = Text(default="", allow_blank=True, max_length=100, help_text="By default, every node.")


class RepairForm(Form):
    name = Text(max_length=100)
    # Unlike Text, this takes a number too.
    arguments = serializers.DictField(
        child=serializers.CharField(allow_blank=True, trim_whitespace=False), default=dict
    )
    reason = Text(default="", allow_blank=True, max_length=LONGEST_REASON)
    node = Text(default=nodes.LOCAL, max_length=100)
    incident = serializers.IntegerField(default=None, allow_null=True, min_value=1)
    dry_run = serializers.BooleanField(default=False, help_text="Run only its precondition.")

    def validate_arguments(self, arguments: dict[str, str]) -> dict[str, str]:
        if any("=" in name or not name.isprintable() for name in arguments):
            raise serializers.ValidationError("a name may hold only letters, digits and _.")
        return arguments


class RecordSerializer(Form):
    fixed = serializers.IntegerField()
    tried = serializers.IntegerField(help_text="Without the runs that no check could verify.")
    relapsed = serializers.IntegerField()


class RepairSerializer(Form):
    name = Text(source="repair.name")
    title = Text(source="repair.title")
    node = Text()
    service = Text(source="repair.service")
    arguments = serializers.DictField(
        source="repair.arguments", help_text="Each is a list of choices, {min, max} or {pattern}."
    )
    can_undo = serializers.SerializerMethodField()
    changes = serializers.ListField(
        child=serializers.DictField(), help_text="For a restore: each changed file, with its kept versions."
    )
    record = RecordSerializer()

    def get_can_undo(self, entry: Any) -> bool:
        return bool(entry.repair.undo)


class RepairList(Form):
    total = serializers.IntegerField()
    repairs = RepairSerializer(many=True)
    problems = serializers.DictField(child=Text(), help_text="By node: why none of its repairs can run now.")
    flaws = serializers.DictField(
        child=serializers.ListField(child=Text()),
        help_text="By node: the files of definitions that are left out, and why.",
    )


class Repairs(CommandView):
    @reads(RepairsForm, RepairList)
    def get(self, request: Request) -> Response:
        """The repairs that the machines' owners have declared, and how each has done."""
        asked = params(request, RepairsForm)["node"]
        found = {node: catalogue(node) for node in ([asked] if asked else nodes.names())}
        repairs = [entry for each in found.values() for entry in each.repairs]
        problems = {node: each.problem for node, each in found.items() if each.problem}
        flaws = {node: each.flaws for node, each in found.items() if each.flaws}
        answer = {"total": len(repairs), "repairs": repairs, "problems": problems, "flaws": flaws}
        return Response(self.shown(RepairList, answer))


class ProposeRepair(CommandView):
    needs = [Permission.PROPOSE]

    @writes(
        RepairForm,
        {201: Proposed, 200: Proposed},
        parameters=[OpenApiParameter("Idempotency-Key", str, "header")],
    )
    def post(self, request: Request) -> Response:
        """Propose a repair. It is decided like a command, and gains an `outcome`. A refusal answers 422."""
        asked = params(request, RepairForm)
        return self.proposing(
            Draft(line_of(asked.pop("name"), asked.pop("arguments")), risk="medium", **asked)
        )
