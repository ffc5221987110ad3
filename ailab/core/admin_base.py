from typing import Any, ClassVar, TypeVar, cast

from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest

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
