"""Freezes a parsed line into a plan, on the node that will run it."""

from dataclasses import replace

from ailab.core.text import UNSTORABLE
from governance.policy.directories import Directories
from governance.policy.globs import Expander
from governance.policy.judge import Judgement, Policy, judge
from governance.policy.lexer import Word
from governance.policy.parser import Command, parse
from governance.policy.plan import Flow, Link, Plan, Redirect, Stage
from governance.policy.risk import assess, effects_of
from governance.policy.scripts import freeze_script, literal_write
from governance.policy.verdict import Refusal, Verdict, in_stage


def make_plan(
    line: str, policy: Policy, *, dry_run: bool = False, timeout: int = 30, node: str = "local"
) -> Verdict:
    planner = Planner(policy, dry_run)
    try:
        plan = Plan(planner.freeze(parse(line)), node, dry_run, timeout)
        if UNSTORABLE.search(plan.to_json()):
            raise Refusal("", "touches a file whose name is not UTF-8", "Narrow the pattern, or use `find`.")
    except Refusal as refusal:
        return Verdict(str(refusal), policy_version=policy.version)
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

    def freeze(self, commands: list[Command]) -> tuple[Stage, ...]:
        stages = []
        directory = ""
        for position, command in enumerate(commands):
            piped = any(each.link is Link.PIPE for each in commands[position : position + 2])
            with in_stage(position + 1):
                if command.link is not Link.PIPE:
                    directory = self.directories.begin(command.link, command.name)
                    certain = self.directories.is_certain
                if command.link in (Link.THEN, Link.OR):
                    self.forget(self.provisional)
                freeze = self.change_directory if command.name == "cd" else self.run_program
                stages.append(freeze(command, directory, piped))
                self.note_writes(stages[-1], certain=certain, piped=piped)
        return tuple(stages)

    def change_directory(self, command: Command, directory: str, piped: bool) -> Stage:
        operands = [text for word in command.words[1:] for text in self.expander.expand(word, directory)]
        operands = operands[1:] if operands[:1] == ["--"] else operands
        plain = len(operands) == 1 and not operands[0].startswith("-") and not command.assignments
        if piped or not plain or not all(each.opens_nothing for each in command.redirections):
            raise Refusal("cd", "works only alone, with one directory", "This would work: `cd DIR && ls`.")
        if self.expander.workspace_changed:
            raise Refusal("cd", "follows a stage that could change its directory", "Send two proposals.")
        spelling = self.directories.destination(operands[0])
        target = self.policy.roots.readable(spelling, directory)
        self.directories.end_cd(target, spelling)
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
            judge(replace(draft, directory=intended), self.policy, dry_run=self.dry_run)
        judgement = judge(draft, self.policy, dry_run=self.dry_run)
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
