from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser
from django.db import transaction

from ailab.core.account_audit import operator
from ailab.core.management.base import AppCommand
from ailab.core.storage.database import migrate
from incidents.models import Check
from incidents.watchdog.definitions import apply


class Command(AppCommand):
    help = "Apply the watchdog's checks from a TOML file, or list them."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        applying = verbs.add_parser("apply", help="create and update checks and aliases, by name")
        applying.add_argument("file", type=Path)
        applying.add_argument("--prune", action="store_true", help="delete those that the file does not name")
        applying.add_argument("--dry-run", action="store_true", help="only say what would change")
        verbs.add_parser("list", help="show each check and its state")

    def handle(self, *, verb: str, **options: Any) -> None:
        migrate()
        if verb == "list":
            for check in Check.objects.all():
                state = check.current_state if check.enabled else "disabled"
                self.say(
                    f"{state:<10}{check.name:<24} {check.service} on {check.node}  {check.muted or check.detail}"
                )
            return
        with transaction.atomic():
            changes = apply(options["file"], actor=operator(), prune=options["prune"])
            transaction.set_rollback(options["dry_run"])
        self.say("\n".join(changes or ["Nothing to change."]))
