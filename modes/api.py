from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ailab.core.permissions import Permission
from ailab.core.rest.auth import caller
from ailab.core.rest.fields import Choice, Form, Text, Time
from ailab.core.rest.params import params
from ailab.core.rest.schema import example, reads, writes
from modes.actions import write_mode
from modes.queries import read_mode
from modes.rules import LONGEST_TTL, Mode


class ModeSerializer(Form):
    mode = Choice(Mode)
    previous_mode = Choice(Mode, allow_null=True)
    reason = Text()
    updated_at = Time(allow_null=True)
    updated_by = Text()
    expires_at = Time(allow_null=True)


@example(mode="execute", reason="A first try", ttl=900)
class SwitchForm(Form):
    mode = Choice(Mode)
    reason = Text(default="", allow_blank=True, max_length=4000)
    ttl = serializers.IntegerField(default=None, allow_null=True, min_value=1, max_value=LONGEST_TTL)


class Switched(ModeSerializer):
    success = serializers.BooleanField(default=True)
    previous = Choice(Mode, source="previous_mode")


class CurrentMode(APIView):
    needs = [Permission.READ_MODE]

    @reads(None, ModeSerializer)
    def get(self, request: Request) -> Response:
        """The current mode."""
        return Response(ModeSerializer(read_mode()).data)


class Switch(APIView):
    needs = [Permission.SWITCH_MODE]

    @writes(SwitchForm, Switched)
    def post(self, request: Request) -> Response:
        """Switch mode. With `ttl`, execute falls back to the mode before it after that many seconds."""
        return Response(Switched(write_mode(actor=caller(request), **params(request, SwitchForm))).data)
