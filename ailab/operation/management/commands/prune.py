from typing import Any

from ailab.core.errors import Invalid
from ailab.core.management.base import AppCommand
from ailab.core.process.serving import require_database
from ailab.operation import retention
from ailab.operation.background import write_mirrors


class Command(AppCommand):
    help = "Delete now what is older than the retention settings allow. A running server does that by itself."

    def handle(self, **options: Any) -> None:
        require_database()
        if not retention.is_on():
            raise Invalid("Everything is kept for ever. To change that, set AILAB_KEEP_DAYS.")
        gone = ", ".join(f"{kind} {count:,}" for kind, count in retention.prune().items())
        write_mirrors()
        self.say(f"Deleted: {gone}." if gone else "Nothing is old enough.")
