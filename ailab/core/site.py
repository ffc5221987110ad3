from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import admin
from django.contrib.admin.apps import SimpleAdminConfig
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

APP_ORDER = ["governance", "modes", "incidents", "memory", "assistant"]


class Site(admin.AdminSite):
    site_header = site_title = "AI-LAB"
    index_title = _("Inbox")
    index_template = "admin/inbox.html"
    site_url = None

    def admin_view(self, view: Callable[..., Any], cacheable: bool = False) -> Any:
        from ailab.core.account_audit import acting_as  # This module is imported before the models.

        @wraps(view)
        def attributed(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            with acting_as(request.user.get_username()):
                return view(request, *args, **kwargs)

        return super().admin_view(attributed, cacheable)

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        rank = {label: position for position, label in enumerate(APP_ORDER)}
        apps = super().get_app_list(request, app_label)
        return sorted(apps, key=lambda app: rank.get(app["app_label"], len(rank)))


class SiteConfig(SimpleAdminConfig):
    """The URLs discover the admin modules, so that workers and beat load neither them nor the REST framework."""

    default_site = "ailab.core.site.Site"
