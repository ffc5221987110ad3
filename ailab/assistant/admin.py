import json
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.utils.translation import gettext_lazy as _

from ailab.assistant import runbooks
from ailab.assistant.messages import text_of
from ailab.assistant.models import Backend, ProfileModel, Runbook, Turn
from ailab.core.admin_base import AuditedAdmin, ReadOnlyAdmin
from ailab.core.permissions import Permission
from ailab.core.templatetags.ailab import revealed
from ailab.core.text import shorten


class ProfileModels(admin.TabularInline[ProfileModel, Backend]):
    model = ProfileModel
    extra = 0


@admin.register(Backend)
class BackendAdmin(AuditedAdmin[Backend]):
    list_display = ["name", "url", "node", "model", "priority", "enabled"]
    inlines = [ProfileModels]


@admin.register(Runbook)
class RunbookAdmin(AuditedAdmin[Runbook]):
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
        return Turn.objects.defer("prompt_messages", "activity", "reply")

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
            "prompt": [
                (each["role"], text_of(each) or as_json(each))
                for each in turn.prompt_messages or []
                if isinstance(each, dict)
            ],
            "tool_calls": as_json(turn.tool_calls) if turn.tool_calls else "",
        }
        return TemplateResponse(request, "admin/assistant/turn.html", context)


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
