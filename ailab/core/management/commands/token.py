from datetime import datetime, timedelta
from typing import Any

from django.core.management.base import CommandParser
from django.db.models import Q
from django.utils import timezone
from rich.console import Console
from rich.table import Table

from ailab.core import actions
from ailab.core.account_audit import operator
from ailab.core.audit import audited
from ailab.core.errors import Invalid, NotFound
from ailab.core.management.base import AppCommand
from ailab.core.models import Token
from ailab.core.roles import Role
from ailab.core.storage.database import migrate
from ailab.core.text.cleaning import digest


def when(moment: datetime | None) -> str:
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M}" if moment else "never"


class Command(AppCommand):
    help = "Create, list and revoke API tokens."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        create = verbs.add_parser("create", help="create a token, and its user if needed; print the token")
        create.add_argument("name", help="the user's name")
        create.add_argument("--role", required=True, choices=[str(role) for role in Role])
        create.add_argument("--profile", help="the user's execution profile (default: pilot)")
        create.add_argument("--days", type=float, help="days until the token expires (default: never)")
        verbs.add_parser("list", help="list tokens, with their last use")
        revoke = verbs.add_parser("revoke", help="revoke one token, or all of a user's")
        revoke.add_argument("which", help="a token, its id or its start as listed, or a user's name")

    def handle(self, *, verb: str, **options: Any) -> None:
        migrate()
        match verb:
            case "create":
                self.create(options["name"], Role(options["role"]), options["profile"], options["days"])
            case "list":
                self.list()
            case "revoke":
                self.revoke(options["which"])

    def create(self, name: str, role: Role, profile: str | None, days: float | None) -> None:
        if days is not None and not 0 < days <= 36500:
            raise Invalid("--days must be above 0 and at most 36500.")
        expiry = timezone.now() + timedelta(days) if days else None
        with audited():
            user = actions.ensure_user(name, role, profile=profile, actor=operator())
            _, secret = actions.create_token(user, actor=operator(), expires_at=expiry)
        self.say(secret)

    def list(self) -> None:
        table = Table("Id", "Starts with", "User", "Roles", "State", "Expires", "Last used", box=None)
        for token in Token.objects.select_related("user").prefetch_related("user__groups"):
            who = (token.user.username, ", ".join(token.user.roles))
            times = (when(token.expires_at), when(token.last_used_at))
            table.add_row(str(token.pk), token.prefix, *who, token.state, *times)
        Console(file=self.stdout._out, markup=False, width=160).print(table)

    def revoke(self, which: str) -> None:
        match = Q(user__username=which) | Q(prefix=which) | Q(digest=digest(which))
        by_id = which.isdecimal() and len(which) < 12 and Token.objects.filter(pk=which)
        if not (tokens := by_id or Token.objects.filter(match)):
            raise NotFound("No token matches that. `ailab token list` shows them all.")
        for token in tokens:
            actions.revoke_token(token, actor=operator())
            self.say(f"Revoked {token} of {token.user}.")
