from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from ailab.core.account_audit import operator
from ailab.core.management.base import AppCommand
from ailab.operation.backup.restoring import restore


class Command(AppCommand):
    help = "Restore a backup into this installation's database, of either kind. AI-LAB must be stopped."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument(
            "--replace", action="store_true", help="replace an installation, after backing it up"
        )

    def handle(self, *, file: Path, replace: bool, **options: Any) -> None:
        for line in restore(file, actor=operator(), replace=replace):
            self.say(line)
