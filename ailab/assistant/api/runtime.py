from collections.abc import AsyncIterator, Iterator

from django.conf import settings
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ailab.assistant import traces
from ailab.assistant.chat import writer
from ailab.assistant.chat.context import FACTS_SHARE
from ailab.assistant.chat.facts import Facts
from ailab.assistant.chat.pipeline import SMALLEST_WINDOW
from ailab.assistant.chat.prompts import build_system_context
from ailab.assistant.content import runbooks
from ailab.core.errors import NotFound
from ailab.core.permissions import Permission
from ailab.core.rest.fields import Form, Text, Time
from ailab.core.rest.params import params
from ailab.core.rest.schema import reads
from ailab.core.storage.database import in_thread
from memory.queries import recall
from memory.serializers import ContextForm, QueryText, StatsSerializer


class RuntimeContextForm(ContextForm):
    q = QueryText(default="", allow_blank=True)


class RuntimeContext(Form):
    system_prompt = Text()
    hard_facts = Text()
    block = Text()
    semantic_recall = StatsSerializer()


class Context(APIView):
    needs = [Permission.READ_MEMORY]

    @reads(RuntimeContextForm, RuntimeContext)
    def get(self, request: Request) -> Response:
        """The system prompt, hard facts and recall block, for a client that calls its own model."""
        asked, facts = params(request, RuntimeContextForm), Facts.gather()
        recalled = recall(asked["q"], asked["profile"])
        context = {
            "system_prompt": build_system_context(facts.mode.mode),
            "hard_facts": facts.block(
                recalled.semantic_recall, int(SMALLEST_WINDOW * FACTS_SHARE), settings.AILAB.language
            ),
            "block": recalled.block,
            "semantic_recall": recalled.semantic_recall,
        }
        return Response(RuntimeContext(context).data)


class RunbookForm(Form):
    q = QueryText(help_text="A runbook's id, or a description of the problem.")


class RunbookSerializer(Form):
    id = Text()
    title = Text()
    script = Text()


class FindRunbook(APIView):
    needs = [Permission.READ_MEMORY]

    @reads(RunbookForm, RunbookSerializer)
    def get(self, request: Request) -> Response:
        """The runbook for a problem."""
        if item := runbooks.find(params(request, RunbookForm)["q"]):
            return Response(item.activity)
        known = ", ".join(item.id for item in runbooks.items()[:50]) or "none"
        raise NotFound(f"No runbook matches. The runbooks are: {known}.")


class ExportForm(Form):
    persona = Text(default="")
    since = Time(default=None)


async def as_it_is_read(parts: Iterator[str]) -> AsyncIterator[str]:
    """Under ASGI, Django would gather a synchronous iterator whole."""
    while part := await in_thread(next, parts, ""):
        yield part


class Export(APIView):
    needs = [Permission.READ_TRACES]

    @reads(ExportForm, {(200, "application/x-ndjson"): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        """Traces as JSONL, oldest first."""
        asked = params(request, ExportForm)
        writer.flush()
        parts = as_it_is_read(traces.export(traces.select(**asked)))
        return StreamingHttpResponse(parts, content_type="application/x-ndjson; charset=utf-8")
