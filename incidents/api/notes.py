from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ailab.core.permissions import Permission
from ailab.core.rest.auth import caller
from ailab.core.rest.fields import page
from ailab.core.rest.params import params
from ailab.core.rest.schema import reads, writes
from incidents.api import serializers as shapes
from incidents.intake import notes
from incidents.models import Note
from incidents.queries import incident_by_id


class Notes(APIView):
    needs = [Permission.RESOLVE]

    @reads(shapes.NotesForm, shapes.NotePage, operation_id="notes_list")
    def get(self, request: Request) -> Response:
        """Knowledge and suggested notes, newest first."""
        asked = params(request, shapes.NotesForm)
        found = Note.objects.filter(status=asked["status"]) if "status" in asked else Note.objects.all()
        return Response(shapes.NotePage({"total": found.count(), "notes": page(found, asked)}).data)

    @writes(shapes.KnowledgeForm, {201: shapes.NoteSerializer})
    def post(self, request: Request) -> Response:
        """Remember something without an incident."""
        note = notes.write(**params(request, shapes.KnowledgeForm), actor=caller(request))
        return Response(shapes.NoteSerializer(note).data, status=201)


class Suggest(APIView):
    needs = [Permission.PROPOSE]

    @writes(shapes.SuggestionForm, {202: shapes.NoteSerializer})
    def post(self, request: Request) -> Response:
        """Suggest a note. It is not recalled until a person accepts it."""
        asked = params(request, shapes.SuggestionForm)
        asked["incident"] = None if asked["incident"] is None else incident_by_id(asked["incident"])
        return Response(shapes.NoteSerializer(notes.suggest(**asked, actor=caller(request))).data, status=202)


class Decide(APIView):
    needs = [Permission.RESOLVE]
    accept = False

    @writes(None, shapes.NoteSerializer)
    def post(self, request: Request, id: int) -> Response:
        """Accept a suggested note, or reject it. Rejecting accepted knowledge takes it out of memory."""
        return Response(
            shapes.NoteSerializer(notes.decide(id, accept=self.accept, actor=caller(request))).data
        )
