from typing import Any

from django.core.management.base import CommandError

from ailab.core.doctor import Level, examine
from ailab.core.management.base import AppCommand


class Command(AppCommand):
    help = "Check this installation and name each fix. Exits 1 if there is an error."

    def handle(self, **options: Any) -> None:
        errors = 0
        for subject, finding in examine():
            self.say(f"{finding.level:<9}{subject:<14}{finding.message}")
            if finding.level is Level.ERROR:
                errors += 1
        if errors:
            raise CommandError(f"{errors} of the checks failed.")
