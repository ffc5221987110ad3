from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class GovernanceConfig(AppConfig):
    name = "governance"
    verbose_name = _("Commands")

    def ready(self) -> None:
        from ailab.core.audit import describing
        from ailab.core.serving import starting
        from governance import _containers, memories, node, repairs
        from incidents.watchdog.services import inspecting
        from incidents.watchdog.tick import found_failing
        from memory.actions import forgetting

        describing.connect(node.describe_rules_in_force)
        starting.connect(node.prepare)
        inspecting.connect(_containers.inspect)
        found_failing.connect(repairs.notice_relapses)
        forgetting.connect(memories.unlink_forgotten)
