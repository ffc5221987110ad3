from collections.abc import Iterable
from typing import Any, ClassVar, TypeVar, cast

from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest

from ailab.core.audit import Event, audit, audited
from ailab.core.models import User
from ailab.core.permissions import Permission

Row = TypeVar("Row", bound=Model)


def visitor(request: HttpRequest) -> User:
    return cast(User, request.user)


class ReadOnlyAdmin(admin.ModelAdmin[Row]):
    """Rows that change only through actions, shown to whoever has the permission `needs`."""

    needs: ClassVar[Permission]
    show_full_result_count = False

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(self.needs.label)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> Any:
        title = str(self.opts.verbose_name_plural).capitalize()
        return super().changelist_view(request, {"title": title, **(extra_context or {})})


class AuditedAdmin(admin.ModelAdmin[Row]):
    """Settings that an admin edits in place. The trail says who changed which fields."""

    def record(self, request: HttpRequest, row: Model, change: str, fields: Iterable[str] = ()) -> None:
        about = {"kind": str(row._meta.model_name), "name": str(row), "change": change}
        audit(Event.SETTING_CHANGED, actor=visitor(request), fields=list(fields), **about)

    def save_model(self, request: HttpRequest, obj: Row, form: Any, change: bool) -> None:
        with audited():
            super().save_model(request, obj, form, change)
            self.record(request, obj, "changed" if change else "created", form.changed_data)

    def delete_model(self, request: HttpRequest, obj: Row) -> None:
        with audited():
            self.record(request, obj, "deleted")
            super().delete_model(request, obj)

    def delete_queryset(self, request: HttpRequest, queryset: Iterable[Row]) -> None:
        for row in queryset:
            self.delete_model(request, row)
