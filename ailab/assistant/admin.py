import json
import re
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.utils.translation import gettext_lazy as _

from ailab.assistant.chat.messages import text_of
from ailab.assistant.content import runbooks
from ailab.assistant.models import Backend, ProfileModel, Runbook, Turn
from ailab.core.pages.admin_base import AuditedAdmin, ReadOnlyAdmin
from ailab.core.permissions import Permission
from ailab.core.templatetags.ailab import revealed
from ailab.core.text.cleaning import shorten

_PICTURE = re.compile(r"data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")


class ProfileModels(admin.TabularInline[ProfileModel, Backend]):
    model = ProfileModel
    extra = 0


@admin.register(Backend)
class BackendAdmin(AuditedAdmin[Backend]):
    list_display = ["name", "url", "node", "model", "priority", "enabled"]
    inlines = [ProfileModels]


class _RunbookForm(forms.ModelForm[Runbook]):
    def clean_events(self) -> str:
        if flaw := runbooks.flaw_in_rules((events := str(self.cleaned_data["events"])).splitlines()):
            raise forms.ValidationError(flaw)
        return events


@admin.register(Runbook)
class RunbookAdmin(AuditedAdmin[Runbook]):
    form = _RunbookForm
    list_display = ["title", "slug", "events"]
    search_fields = ["title", "script"]
    prepopulated_fields = {"slug": ["title"]}
    fields = ["title", "slug", "script", "keywords", "events", "commands"]

    def save_model(self, request: HttpRequest, obj: Runbook, form: Any, change: bool) -> None:
        obj.script = obj.script.replace("\r\n", "\n")
        super().save_model(request, obj, form, change)
        runbooks.index()

    def delete_model(self, request: HttpRequest, obj: Runbook) -> None:
        super().delete_model(request, obj)
        runbooks.index()


@admin.register(Turn)
class TurnAdmin(ReadOnlyAdmin[Turn]):
    needs = Permission.READ_TRACES
    list_display = ["message", "persona", "intent", "profile", "backend", "user", "created_at"]
    list_filter = ["persona", "safety_input_blocked", "safety_output_blocked", "profile"]
    search_fields = ["user_message", "reply"]
    ordering = ["-id"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Turn]:
        return Turn.objects.defer("prompt_messages", "tools", "activity", "reply")

    @admin.display(description=_("message"))
    def message(self, turn: Turn) -> str:
        return revealed(shorten(turn.user_message, 100) or "—")

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        turn = get_object_or_404(Turn, pk=object_id if object_id.isdecimal() else 0)
        context = {
            **self.admin_site.each_context(request),
            "title": _("Turn %(number)d") % {"number": turn.turn},
            "turn": turn,
            "prompt": [_shown(each) for each in turn.prompt_messages or [] if isinstance(each, dict)],
            "tools": as_json(turn.tools) if turn.tools else "",
            "tool_calls": as_json(turn.tool_calls) if turn.tool_calls else "",
        }
        return TemplateResponse(request, "admin/assistant/turn.html", context)


def _shown(message: dict[str, Any]) -> dict[str, Any]:
    """Only a picture that the trace holds is drawn. One on another server is named, and never fetched."""
    parts = message["content"] if isinstance(message.get("content"), list) else []
    pictures, others = [], []
    for part in (part for part in parts if part.get("type") != "text"):
        url = image.get("url") if isinstance(image := part.get("image_url"), dict) else image
        if isinstance(url, str) and _PICTURE.fullmatch(url):
            pictures.append(url)
        else:
            others.append(shorten(as_json(part), 500))
    rest = {name: value for name, value in message.items() if name not in ("role", "content") and value}
    texts = [text_of(message), *others, as_json(rest) if rest else ""]
    return {"role": message["role"], "texts": list(filter(None, texts)), "pictures": pictures}


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
