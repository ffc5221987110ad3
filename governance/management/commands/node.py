import time
from typing import Any

from django.core.management.base import CommandParser
from rich.console import Console
from rich.table import Table

from ailab.core.account_audit import operator
from ailab.core.management.base import AppCommand
from ailab.core.management.commands.token import when
from ailab.core.storage.database import migrate
from ailab.core.text.cleaning import one_line
from governance.link import membership
from governance.link.port import port_problem
from governance.nodes.overview import members

_ADVICE = """\
On {invited.name}, in a clone of AI-LAB, paste this within ten minutes. It works once.

  {invited.line}

Without root: ailab node join {invited.url} CODE, and then: ailab node run"""


class Command(AppCommand):
    help = "Invite, list and remove nodes. On the other machine: `ailab node join URL CODE` and `ailab node run`."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        verbs.add_parser("invite", help="print a join code, and the line to paste").add_argument("name")
        verbs.add_parser("list", help="list the nodes")
        verbs.add_parser("remove", help="end a node's credential, and disable its checks").add_argument(
            "name"
        )

    def handle(self, *, verb: str, **options: Any) -> None:
        migrate()
        match verb:
            case "invite":
                self._invite(options["name"])
            case "list":
                self._list()
            case "remove":
                membership.remove(name := options["name"].lower(), actor=operator())
                self.say(
                    f"Removed {name}. On that machine, stop `ailab node run`, or run: sudo ailab setup --remove"
                )

    def _invite(self, name: str) -> None:
        invited = membership.invite(name, actor=operator())
        self.say(invited.code)
        self.stderr.write(_ADVICE.format(invited=invited), style_func=str)
        if port_problem():
            time.sleep(1)  # The web process is opening the port just now.
            if problem := port_problem():
                self.stderr.write(f"\nWarning: {problem}")

    def _list(self) -> None:
        table = Table("Name", "Kind", "State", "Host", "Release", "Confinement", "Last heard", box=None)
        for each in members():
            about = each.about
            told = [about.host, about.release, about.confinement, when(about.heartbeat_at)] if about else []
            table.add_row(each.name, each.kind, each.state, *map(one_line, told))
        Console(file=self.stdout._out, markup=False, emoji=False, width=160).print(table)
