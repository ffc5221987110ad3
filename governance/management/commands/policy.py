import shlex
import sys
from typing import Any

from django.core.management.base import CommandParser

from ailab.core.management.base import AppCommand
from governance.admission.checking import DEFAULT_TIMEOUT
from machine.node import this_node
from machine.node.this_node import plan_here
from machine.policy.blocks import outline
from machine.policy.plan import Link


class Command(AppCommand):
    help = "Explain the policy. Nothing is run or stored."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        check = verbs.add_parser("check", help="explain the verdict on a line; exit 1 if it is refused")
        check.add_argument("line")
        check.add_argument("--dry-run", action="store_true")
        verbs.add_parser("list", help="list the allowed programs and roots")

    def handle(self, *, verb: str, **options: Any) -> None:
        if verb == "check":
            self.explain(options["line"], options["dry_run"])
        else:
            self.list()

    def explain(self, line: str, dry_run: bool) -> None:
        verdict = plan_here(line, dry_run=dry_run, timeout=DEFAULT_TIMEOUT)
        if verdict.plan is None:
            self.say(f"Refused: {verdict.reason}")
            sys.exit(1)
        self.say(f"Allowed, with {verdict.risk} risk. {verdict.reason}")
        for number, step in enumerate(verdict.plan.repair.steps if verdict.plan.repair else (), start=1):
            self.say(f"{number:>3}. {shlex.join(step)}")
        for depth, number, stage in outline(verdict.plan.stages):
            words = shlex.join([stage.program or stage.argv[0], *stage.argv[1:]])
            link = "" if stage.link is Link.THEN else f"{stage.link} "
            lead = "  " * depth + link + ("! " if stage.negated else "")
            self.say(f"     {lead}{' '.join(stage.argv)}" if stage.keyword else f"{number:>3}. {lead}{words}")
            facts = {
                "through the helper, as": [stage.host_read.name] if stage.host_read else [],
                "in": [stage.directory] if stage.program and not stage.host_read else [],
                "reads": stage.reads,
                "writes": stage.writes,
            }
            if told := "; ".join(f"{verb} {shlex.join(paths)}" for verb, paths in facts.items() if paths):
                self.say(f"     {'  ' * depth}{told}")

    def list(self) -> None:
        policy = this_node.policy()
        self.say(
            f"{policy.version}\nReads: {', '.join(policy.roots.all)}\nWrites: {policy.roots.workspace}\n"
        )
        for name, rule in sorted(policy.rules.items()):
            self.say(f"{name:<13} {rule.allow[0]}")
        summary = this_node.own_policy()
        for title, key in {"Through the helper": "host_reads", "curl may GET": "urls"}.items():
            if summary[key]:
                self.say(f"\n{title}: {', '.join(summary[key])}")
