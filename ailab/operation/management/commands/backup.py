from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from ailab.core.management.base import AppCommand
from ailab.core.process.serving import require_database
from ailab.operation.backup.writing import even_from_a_failed_disk, write_backup


class Command(AppCommand):
    help = "Write every record, and the settings, to one file. AI-LAB can keep running."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="such as ailab-backup.zip")

    def handle(self, *, file: Path, **options: Any) -> None:
        with even_from_a_failed_disk(file.parent):
            require_database()
            entries = write_backup(file)
        self.say(f"Wrote {file}, with {entries} audit entries. It holds secrets: keep it private.")
