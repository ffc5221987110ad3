"""Freezes a parsed line into a plan, on the node that will run it."""

import time
from dataclasses import replace

from ailab.core.text.cleaning import UNSTORABLE
from machine.policy.directories import Directories
from machine.policy.globs import Expander
from machine.policy.judge import Judgement, Policy, choose_way, enterable
from machine.policy.lexer import Word
from machine.policy.parser import Command, parse
from machine.policy.plan import Flow, Link, Plan, Redirect, Stage
from machine.policy.risk import assess, effects_of
from machine.policy.scripts import freeze_script, literal_write
from machine.policy.suggesting import Attempt, explain
from machine.policy.unrolling import Unroller
from machine.policy.verdict import Refusal, Verdict, would_work


def make_plan(
    line: str,
    policy: Policy,
    *,
    dry_run: bool = False,
    timeout: int = 30,
    node: str = "local",
    suggest: bool = True,
) -> Verdict:
    policy = policy.afresh()
    planner = Planner(policy, dry_run)
    started, attempt = time.thread_time(), planner._attempt(line)
    if attempt.problems:
        retry = (lambda other: Planner(policy, dry_run)._attempt(other)) if suggest else None
        return replace(explain(line, attempt, retry, started), policy_version=policy.version)
    plan = Plan(attempt.stages, node, dry_run, timeout, max(stage.version for stage in attempt.stages))
    risk, reason = assess(planner.judgements, dry_run)
    return Verdict(reason, risk, plan, policy.version, effects_of(planner.judgements))


class Planner:
    def __init__(self, policy: Policy, dry_run: bool) -> None:
        self.policy = policy
        self.dry_run = dry_run
        self.directories = Directories(policy.roots.workspace)
        self.expander = Expander(policy.roots)
        self.written: dict[str, str | None] = {}
        # Files whose text is known only to the stages that && ties to their write.
        self.provisional: set[str] = set()
        self.judgements: list[Judgement] = []

    def _unroll(self, commands: list[Command]) -> Attempt:
        unroller = Unroller(self)
        unroller.unroll(commands)
        if UNSTORABLE.search(Plan(tuple(unroller.stages)).to_json()):
            raise Refusal("", "touches a file whose name is not UTF-8", "Narrow the pattern, or use `find`.")
        return Attempt(commands, tuple(unroller.stages), dict(sorted(unroller.problems.items())))

    def _attempt(self, line: str) -> Attempt:
        try:
            return self._unroll(parse(line, tolerant=True))
        except Refusal as refusal:
            return Attempt([], (), {0: refusal})

    def open_block(self, command: Command, directory: str) -> Stage:
        redirects = self.redirects(command, directory)
        draft = Stage("", (command.keyword,), directory, command.link, redirects=redirects)
        draft = replace(draft, keyword=command.keyword, negated=command.negated)
        self.judgements.append(judgement := choose_way(draft, self.policy, dry_run=self.dry_run))
        self.forget(set(judgement.stage.writes))
        return judgement.stage

    def change_directory(self, command: Command, directory: str, piped: bool) -> Stage:
        operands = [text for word in command.words[1:] for text in self.expander.expand(word, directory)]
        operands = operands[1:] if operands[:1] == ["--"] else operands
        plain = len(operands) == 1 and operands[0][:1] not in ("", "-") and not command.assigned
        if piped or not plain or not all(each.opens_nothing for each in command.redirections):
            raise Refusal("cd", "works only alone, with one directory", would_work("cd DIR && ls"))
        if self.expander.workspace_changed:
            raise Refusal("cd", "follows a stage that could change its directory", "Send two proposals.")
        spelling = self.directories.destination(operands[0])
        target = enterable(spelling, directory, self.policy.roots)
        self.directories.end_cd(target, spelling, negated=command.negated)
        return Stage(
            "", ("cd", target), directory, command.link, redirects=self.redirects(command, directory)
        )

    def run_program(self, command: Command, directory: str, piped: bool) -> Stage:
        argv = [command.name]
        argv += [text for word in command.words[1:] for text in self.expander.expand(word, directory)]
        environment = tuple(
            (name, value) for name, _, value in (each.partition("=") for each in command.assignments)
        )
        draft = Stage(
            "?", tuple(argv), directory, command.link, environment, self.redirects(command, directory)
        )
        for intended in sorted(self.directories.intended - {directory}):
            choose_way(replace(draft, directory=intended), self.policy, dry_run=self.dry_run)
        judgement = choose_way(draft, self.policy, dry_run=self.dry_run)
        if judgement.rule.syntax == "python":
            script = freeze_script(
                judgement.stage, judgement.call, self.written, self.expander.workspace_changed
            )
            judgement = replace(judgement, stage=replace(judgement.stage, script=script))
        self.expander.workspace_changed |= judgement.access.writes_workspace
        self.judgements.append(judgement)
        self.directories.end()
        return judgement.stage

    def redirects(self, command: Command, directory: str) -> tuple[Redirect, ...]:
        return tuple(
            Redirect(each.descriptor, each.flow, self.target(each.flow, each.target, directory))
            for each in command.redirections
        )

    def target(self, flow: Flow, word: Word, directory: str) -> str:
        first, *others = (
            [word.text] if flow in (Flow.COPY, Flow.TEXT) else self.expander.expand(word, directory)
        )
        if others:
            raise Refusal(word.text, "matches several files, and a redirect takes one", "Name it.")
        return first

    def note_writes(self, stage: Stage, *, certain: bool, piped: bool) -> None:
        """Only a here-document that is sure to have been written leaves a file that can be frozen."""
        self.forget(set(stage.writes))
        dependable = (certain or stage.link is Link.AND) and not piped
        if dependable and stage.writes and (write := literal_write(stage)):
            self.written[write[0]] = write[1]
            if not certain:
                self.provisional.add(write[0])
            self.tell_expander()

    def forget(self, paths: set[str]) -> None:
        self.written |= dict.fromkeys(paths)
        self.provisional = self.provisional - paths
        self.tell_expander()

    def tell_expander(self) -> None:
        self.expander.certain = {path for path, text in self.written.items() if text is not None}
        self.expander.uncertain = set(self.written) - self.expander.certain
