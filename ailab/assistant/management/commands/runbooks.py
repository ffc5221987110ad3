from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from ailab.assistant.content import runbooks
from ailab.assistant.content.items import read_folder, read_item
from ailab.core.account_audit import operator
from ailab.core.errors import Invalid
from ailab.core.management.base import AppCommand
from ailab.core.storage.database import migrate


class Command(AppCommand):
    help = "Import runbooks from Markdown files, or list them."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        importing = verbs.add_parser("import", help="create or replace runbooks, by id")
        importing.add_argument("path", type=Path, help="a Markdown file, or a folder of them")
        verbs.add_parser("list", help="show each runbook's id and title")

    def handle(self, *, verb: str, **options: Any) -> None:
        migrate()
        if verb == "list":
            for item in runbooks.items():
                self.say(f"{item.id:<28} {item.title}")
            return
        path = options["path"]
        found, skipped = read_folder(path) if path.is_dir() else ({path: read_item(path)}, [])
        items = []
        for file, item in found.items():
            if flaw := runbooks.flaw_in_rules(item.events):
                skipped.append(f"{file}: events: {flaw}")
            else:
                items.append(item)
        if not (items or skipped):
            raise Invalid(f"{path} holds no .md file.")
        self.say(
            f"{runbooks.create_or_replace(items, actor=operator())} of {len(items)} runbooks were new or changed."
        )
        if skipped:
            raise Invalid("\n".join(["These were skipped:", *skipped]))
