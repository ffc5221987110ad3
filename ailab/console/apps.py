from django.apps import AppConfig


class ConsoleConfig(AppConfig):
    name = "ailab.console"

    def ready(self) -> None:
        from ailab.console import demo, outbox
        from ailab.core.supervisor import furnishing
        from governance.actions import needs_a_person
        from incidents.actions import failed, recovered

        needs_a_person.connect(outbox.proposal_waits)
        failed.connect(outbox.incident_failed)
        recovered.connect(outbox.incident_recovered)
        furnishing.connect(demo.furnish)
