from typing import Any

from ailab.core.management.base import AppCommand
from ailab.core.process.serving import alone
from ailab.core.process.supervisor import Service, become_supervisor


class Command(AppCommand):
    help = "Run only Celery beat. An installation needs one."

    def handle(self, **options: Any) -> None:
        with alone("beat") as lock:
            self.say("Beat is running. Press Ctrl+C to stop.")
            become_supervisor([Service(["beat"])], lock=lock, environment={})
