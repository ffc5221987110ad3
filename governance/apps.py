from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class GovernanceConfig(AppConfig):
    name = "governance"
    verbose_name = _("Commands")

    def ready(self) -> None:
        from ailab.core.audit import describing
        from ailab.core.process.serving import starting
        from governance import memories, repairs
        from governance.nodes import _containers, this_node
        from governance.nodes.server import _watching
        from incidents.watchdog.services import inspectors
        from incidents.watchdog.tick import found_failing, ticking
        from memory.actions import forgetting

        describing.connect(this_node.describe_rules_in_force)
        starting.connect(this_node.prepare)
        inspectors.append(_containers.inspect)
        found_failing.connect(repairs.notice_relapses)
        ticking.connect(_watching.watch_joined_nodes)
        forgetting.connect(memories.unlink_forgotten)
