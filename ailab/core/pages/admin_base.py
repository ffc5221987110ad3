from collections.abc import Iterable
from typing import Any, ClassVar, TypeVar, cast

from django.contrib import admin, messages
from django.db.models import Model
from django.http import HttpRequest

from ailab.core.audit import Event, audit, audited
from ailab.core.errors import AppError
from ailab.core.models import User
from ailab.core.pages.forms import KnowsItsRow, VariableField
from ailab.core.permissions import Permission
from ailab.core.roles import audit_denial
from ailab.core.row_values import differences, shown, values_of
from ailab.core.templatetags.ailab import translated

Row = TypeVar("Row", bound=Model)


def visitor(request: HttpRequest) -> User:
    return cast(User, request.user)


def show_refusal(request: HttpRequest, error: AppError) -> None:
    """Show an action's refusal on the next page."""
    audit_denial(error, request.path)
    messages.error(request, translated(str(error)))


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
    """Settings that an admin edits in place. The trail holds each old and new value, also of inline rows."""

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        kwargs["form"] = type("Form", (KnowsItsRow, self.form), {})
        return super().get_form(request, obj, change, **kwargs)

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        (title, first), *rest = super().get_fieldsets(request, obj)
        own = [name for name in first["fields"] if name != "shown"]
        can_save = self.has_change_permission(request, obj) if obj else True
        return [(title, {**first, "fields": [*own, "shown"] if can_save else own}), *rest]

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "key_variable":
            kwargs["form_class"] = VariableField
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def record(
        self, request: HttpRequest, row: Model, change: str, fields: Iterable[str] = (), **details: Any
    ) -> None:
        about = {"kind": str(row._meta.model_name), "name": shown("name", str(row)), "change": change}
        audit(Event.SETTING_CHANGED, actor=visitor(request), fields=list(fields), **about, **details)

    def _record_values(
        self, request: HttpRequest, row: Model, before: dict[str, Any], *, kept: bool = True
    ) -> None:
        values = differences(before, values_of(row) if kept else {})
        if values or not kept:
            change = "deleted" if not kept else "changed" if before else "created"
            self.record(request, row, change, values, values=values)

    def save_model(self, request: HttpRequest, obj: Row, form: Any, change: bool) -> None:
        with audited():
            before = _stored(obj)
            super().save_model(request, obj, form, change)
            self._record_values(request, obj, before)

    def save_formset(self, request: HttpRequest, form: Any, formset: Any, change: bool) -> None:
        before = {each: _stored(each.instance) for each in formset.forms if each.has_changed()}
        with audited():
            super().save_formset(request, form, formset, change)
            for each, values in before.items():
                if (kept := each not in formset.deleted_forms) or values:
                    self._record_values(request, each.instance, values, kept=kept)

    def delete_model(self, request: HttpRequest, obj: Row) -> None:
        with audited():
            self._record_values(request, obj, values_of(obj), kept=False)
            super().delete_model(request, obj)

    def delete_queryset(self, request: HttpRequest, queryset: Iterable[Row]) -> None:
        for row in queryset:
            self.delete_model(request, row)


def _stored(row: Model) -> dict[str, Any]:
    return values_of(type(row)._default_manager.filter(pk=row.pk).first())
