from typing import Any

from django.utils import translation
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ailab.assistant.asking.conversations import LONGEST_QUESTION, ask, conversation_of
from ailab.assistant.asking.transcript import transcript_of
from ailab.assistant.models import Question
from ailab.core.errors import NotFound
from ailab.core.models import User
from ailab.core.permissions import Permission
from ailab.core.rest.auth import caller
from ailab.core.rest.fields import Form, Text
from ailab.core.rest.params import params
from ailab.core.rest.schema import reads, writes


class QuestionForm(Form):
    question = Text(max_length=LONGEST_QUESTION)
    conversation = serializers.IntegerField(default=None, allow_null=True, min_value=1)


class AnswerSerializer(Form):
    id = serializers.IntegerField()
    conversation = serializers.IntegerField()
    paragraphs = serializers.ListField(child=Text(), help_text="The answer so far.")
    incidents = serializers.ListField(child=serializers.IntegerField(), help_text="Those that it diagnoses.")
    done = serializers.BooleanField()


def _answer(question: Question, reader: User) -> dict[str, Any]:
    incidents = list(question.incidents.all())
    with translation.override(question.language):
        told = transcript_of(incidents, reader)
    return {
        "id": question.pk,
        "conversation": question.conversation_id,
        "paragraphs": [question.answer, *told.paragraphs] if question.answer else [],
        "incidents": [incident.pk for incident in incidents],
        "done": told.is_done and question.answered_at is not None,
    }


class Ask(APIView):
    needs = [Permission.CHAT]

    @writes(QuestionForm, {201: AnswerSerializer})
    def post(self, request: Request) -> Response:
        """Ask a question, such as "what is wrong?". Until it is `done`, its own route has more."""
        asked, actor = params(request, QuestionForm), caller(request)
        conversation = conversation_of(actor, asked["conversation"]) if asked["conversation"] else None
        return Response(
            _answer(ask(asked["question"], actor=actor, conversation=conversation), actor), status=201
        )


class Answer(APIView):
    needs = [Permission.CHAT]

    @reads(None, AnswerSerializer)
    def get(self, request: Request, id: int) -> Response:
        """One of the caller's questions, with its answer so far."""
        if question := Question.objects.filter(conversation__user=caller(request), pk=min(id, 2**62)).first():
            return Response(_answer(question, caller(request)))
        raise NotFound(f"You have no question {id}.")
