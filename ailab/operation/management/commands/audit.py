import re
from typing import Any

from django.core.management.base import CommandParser

from ailab.core.account_audit import operator
from ailab.core.errors import Invalid
from ailab.core.management.base import AppCommand
from ailab.core.storage.database import migrate
from ailab.core.text.cleaning import storable
from ailab.operation.mirrors import writing
from ailab.operation.mirrors.trail import TrailMirror
from ailab.operation.verification import verify


class Command(AppCommand):
    help = "Verify the audit trail and its mirror."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        check = verbs.add_parser("verify", help="check the chain and the mirror, and print the head hash")
        check.add_argument(
            "--head", default="", metavar="HASH", help="an earlier head that must be in the chain"
        )
        accept = verbs.add_parser("acknowledge", help="set aside a mirror that disagrees with the database")
        accept.add_argument("--reason", required=True, help="why it disagrees, for the audit trail")

    def handle(self, *, verb: str, **options: Any) -> None:
        migrate()
        if verb == "verify":
            if not re.fullmatch("([0-9a-f]{64})?", head := options["head"].strip().lower()):
                raise Invalid("--head: must be the 64 hexadecimal digits that `verify` prints last.")
            verified = verify(head)
            self.say(f"The chain and the mirror agree on {verified.entries} entries. Head:\n{verified.head}")
        else:
            with writing():
                kept = TrailMirror().acknowledge(actor=operator(), reason=storable(options["reason"]))
            self.say(f"The mirror was written again. The one that disagreed is kept as {kept}.")
