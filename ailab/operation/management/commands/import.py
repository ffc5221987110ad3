from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from ailab.core.errors import Invalid
from ailab.core.management.base import AppCommand
from ailab.core.storage.database import migrate
from ailab.core.text.cleaning import visible
from ailab.core.text.records import count_lines
from ailab.operation.importing.importer import FileImport, files_in


class Command(AppCommand):
    help = "Import the predecessor's state files. A second import adds nothing. Exits 1 if a line was bad."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a file, or a folder of them")
        parser.add_argument("--dry-run", action="store_true", help="check and count, and store nothing")

    def handle(self, *, paths: list[Path], dry_run: bool, **options: Any) -> None:
        migrate()
        problems = sum(self.read(path, dry_run) for path in list(files_in(paths)))
        if problems:
            raise CommandError(
                f"{problems} could not be read. The rest {'can be' if dry_run else 'was'} imported."
            )

    def read(self, path: Path, dry_run: bool) -> int:
        job = FileImport(path, lambda problem: self.stderr.write(visible(problem)), dry_run)
        try:
            with self.progress() as bar:
                task = bar.add_task(visible(path.name).replace("[", "("), total=count_lines(path))
                for done in job.run():
                    bar.advance(task, done)
        except Invalid as error:
            job.complain(str(error))
            return 1
        verb = "would be imported" if dry_run else "imported"
        self.say(
            f"{path.name}: {job.tally['new']} {verb}, {job.tally['known']} already there, {job.tally['bad']} bad"
        )
        return job.tally["bad"]
