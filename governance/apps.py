from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class GovernanceConfig(AppConfig):
    name = "governance"
    verbose_name = _("Commands")

    def ready(self) -> None:
        from ailab.core.audit import describing
        from ailab.core.serving import starting
        from governance import _containers, memories, node
        from incidents.watchdog.services import inspecting
        from memory.actions import forgetting

        describing.connect(node.describe_rules_in_force)
        starting.connect(node.prepare)
        inspecting.connect(_containers.inspect)
        forgetting.connect(memories.unlink_forgotten)
