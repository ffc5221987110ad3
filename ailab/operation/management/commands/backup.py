from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser

from ailab.core.errors import Invalid
from ailab.core.management.base import AppCommand
from ailab.core.process.serving import require_database
from ailab.operation.backup.writing import even_from_a_failed_disk, is_in_use, write_backup
from machine.helper.command import SYSTEM_BACKUPS
from machine.setup.places import SOCKET


class Command(AppCommand):
    help = "Write every record, and the settings, to one file. AI-LAB can keep running."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="such as ailab-backup.zip")

    def handle(self, *, file: Path, **options: Any) -> None:
        with even_from_a_failed_disk(file.parent):
            require_database(up_to_date=False)
            if not is_in_use():
                raise Invalid("This database holds no installation. Check AILAB_HOME and AILAB_DATABASE_URL.")
            entries = write_backup(file)
        self.say(f"Wrote {file}, with {entries} audit entries. It holds secrets: keep it private.")
        if settings.AILAB.helper_socket == SOCKET:
            self.say(
                f"Root keeps the definitions and tracked files apart, in {SYSTEM_BACKUPS}. Copy that too."
            )
