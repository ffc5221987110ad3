from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ailab.assistant.diagnosis.actions import diagnose, stop
from ailab.assistant.diagnosis.report import describe
from ailab.core.permissions import Permission
from ailab.core.rest.auth import caller
from ailab.core.rest.fields import Form
from ailab.core.rest.params import params
from ailab.core.rest.schema import writes
from incidents.api.serializers import Diagnosed
from incidents.queries import incident_by_id
from modes.queries import read_mode
from modes.rules import Capability


class DiagnoseForm(Form):
    allow_reads = serializers.BooleanField(
        default=True, help_text="From an approver, in execute: also approve its reads, for this incident."
    )


class Diagnose(APIView):
    needs = [Permission.PROPOSE]

    @writes(DiagnoseForm, {202: Diagnosed})
    def post(self, request: Request, id: str) -> Response:
        """Start a diagnosis. The incident's own route has its progress and its result."""
        incident, actor = incident_by_id(id), caller(request)
        can_approve = actor.may(Permission.DECIDE) and read_mode().allows(Capability.APPROVE)
        diagnose(
            incident, actor=actor, allowing_reads=params(request, DiagnoseForm)["allow_reads"] and can_approve
        )
        return Response(describe(incident, actor), status=202)


class Stop(APIView):
    needs = [Permission.DECIDE]

    @writes(None, Diagnosed)
    def post(self, request: Request, id: str) -> Response:
        """Stop its diagnosis. What was found so far stands."""
        stop(incident := incident_by_id(id), actor=caller(request))
        return Response(describe(incident, caller(request)))
