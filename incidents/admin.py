from django.contrib import admin
from django.utils.translation import gettext_lazy as _

from ailab.core.admin_base import AuditedAdmin
from incidents.models import Alias, Check, Maintenance


@admin.register(Check)
class CheckAdmin(AuditedAdmin[Check]):
    list_display = ["name", "current", "kind", "node", "service", "detail", "checked_at", "enabled"]
    list_filter = ["enabled", "kind", "node"]
    search_fields = ["name", "target", "node", "service"]
    save_as = True
    fieldsets = [
        (None, {"fields": ["name", "kind", "target", "node", "service", "interval", "enabled"]}),
        (
            _("What counts as healthy"),
            {"fields": ["status", "contains", "model", "full_percent", "slow_after"]},
        ),
        (
            _("More"),
            {
                "fields": [
                    "depends_on",
                    "timeout",
                    "failures",
                    "successes",
                    "key_variable",
                    "verify_tls",
                    "runs_on",
                ],
                "classes": ["collapse"],
            },
        ),
    ]

    @admin.display(description=_("state"))
    def current(self, check: Check) -> str:
        return check.current_state


@admin.register(Maintenance)
class MaintenanceAdmin(AuditedAdmin[Maintenance]):
    list_display = ["node", "starts_at", "ends_at", "reason"]


@admin.register(Alias)
class AliasAdmin(AuditedAdmin[Alias]):
    list_display = ["name", "node", "service"]
    search_fields = ["name", "node", "service"]
