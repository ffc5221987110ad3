"""Turns a refusal into a list of problems, and into a line that would pass."""

import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import dropwhile

from ailab.core.text.cleaning import storable
from ailab.core.text.phrases import Phrase, joined
from machine.policy.blocks import Body, Step, nest
from machine.policy.equivalents import equivalents
from machine.policy.parser import Command, Redirection
from machine.policy.plan import Flow, Link, Stage
from machine.policy.verdict import BY_HAND, Problem, Refusal, Verdict, would_work

MOST_ROUNDS = 3
# Of processor time, after which the refusal goes without further advice.
MOST_SECONDS = 1
# A line of only these finds nothing out.
_IDLE = (
    "",
    ":",
    "true",
    "false",
    "echo",
    "printf",
    "set",
    "exit",
    "cd",
    "export",
    "break",
    "continue",
    "sleep",
)


@dataclass(frozen=True)
class Attempt:
    """`problems` go by the position of the command at fault. A line that cannot be read has no commands."""

    commands: list[Command]
    stages: tuple[Stage, ...]
    problems: Mapping[int, Refusal]


def explain(line: str, attempt: Attempt, retry: Callable[[str], Attempt] | None, started: float) -> Verdict:
    nearest: dict[int, str] = {}
    suggestion = None
    if retry and attempt.commands:
        adviser = _Adviser(retry, "\n" if "\n" in line.strip() else "; ", started + MOST_SECONDS)
        nearest = adviser.nearest(attempt)
        suggestion = adviser.suggest(attempt, nearest)
    problems = []
    for position, refusal in attempt.problems.items():
        if (instead := nearest.get(position)) and "$" not in instead:
            # The command itself is a better example than its rule's.
            fix = "" if refusal.advises(would_work(), BY_HAND) else refusal.fix
            refusal.fix = joined(fix, Phrase("The nearest allowed command is `{}`.", instead))
        problems.append(Problem(refusal.stage, str(refusal)))
    reasons = [problem.message for problem in problems]
    if suggestion and suggestion not in nearest.values():
        is_whole = attempt.problems.keys() == nearest.keys()
        partial = Phrase("With what is refused left out, this would pass:")
        reasons += [Phrase("This would pass:") if is_whole else partial, suggestion]
    return Verdict(joined(*reasons, by="\n"), problems=tuple(problems), suggestion=suggestion)


@dataclass(frozen=True)
class _Adviser:
    retry: Callable[[str], Attempt]
    separator: str
    deadline: float

    def nearest(self, attempt: Attempt) -> dict[int, str]:
        found = {}
        for position in attempt.problems:
            command = attempt.commands[position]
            if command.keyword or command.problem or time.thread_time() > self.deadline:
                continue
            # One with variables can be judged only in its line.
            in_line = any(word.references for word in command.words)
            for other in equivalents(" ".join(word.source for word in command.words)):
                if in_line or not self.retry(other).problems:
                    found[position] = other
                    break
        return found

    def suggest(self, attempt: Attempt, nearest: Mapping[int, str]) -> str | None:
        """The line with what is at fault replaced or left out. Only one that has been judged is returned."""
        for _ in range(MOST_ROUNDS):
            replacements = {position: nearest.get(position, "") for position in attempt.problems}
            line = _Writer(replacements, self.separator).body(nest(attempt.commands))
            if not line or time.thread_time() > self.deadline or not (attempt := self.retry(line)).commands:
                return None
            if not attempt.problems:
                finds_out = any(not stage.keyword and stage.argv[0] not in _IDLE for stage in attempt.stages)
                return storable(line) if finds_out or line in nearest.values() else None
            nearest = self.nearest(attempt)
        return None


@dataclass(frozen=True)
class _Writer:
    """Writes commands back as text. An empty replacement leaves a command out, with what depends on it."""

    replacements: Mapping[int, str]
    separator: str

    def body(self, body: Body[Command]) -> str:
        chains: list[list[tuple[Command, str]]] = []
        for steps in body:
            if steps[0].item.link is Link.THEN:
                chains.append([])
            chains[-1].append((steps[0].item, self.pipeline(steps)))
        return self.separator.join(filter(None, map(_chain, chains)))

    def pipeline(self, steps: list[Step[Command]]) -> str:
        texts = [*map(self.step, steps), ""]
        kept = " | ".join(texts[: texts.index("")])
        return f"! {kept}" if kept and steps[0].item.negated else kept

    def step(self, step: Step[Command]) -> str:
        command = step.item
        if self.replacements.get(step.position) == "":
            return ""
        if not step.parts:
            middle = self.replacements.get(step.position) or " ".join(word.source for word in command.words)
        elif not (middle := self.block(step)):
            return ""
        pieces = [
            *(word.source for word in command.assigned),
            middle,
            *map(_redirection, command.redirections),
        ]
        return " ".join(filter(None, pieces))

    def block(self, step: Step[Command]) -> str:
        bodies = [(part.keyword, self.body(body)) for part, body in step.parts[:-1]]
        conditions = [text for keyword, text in bodies if keyword in ("if", "elif")]
        if not all(conditions) or not any(text for keyword, text in bodies if keyword not in ("if", "elif")):
            return ""
        if step.item.keyword == "sh":
            return f"bash -c {shlex.quote(bodies[0][1])}"
        pieces = [f"{keyword} {text or ':'}" for keyword, text in bodies]
        if step.item.keyword == "for":
            name, *words = (word.source for word in step.item.words)
            pieces[0] = " ".join(["for", name, "in", *words])
        return self.separator.join([*pieces, step.parts[-1][0].keyword])


def _chain(pipelines: list[tuple[Command, str]]) -> str:
    """`a && b || c`. If `a` is left out, so is a `true` or an `echo` that only answered it."""
    kept = [(first, text) for first, text in pipelines if text]
    if not pipelines[0][1]:
        kept = list(dropwhile(lambda pair: pair[0].name in _IDLE, kept))
    return " ".join(f"{first.link} {text}" if index else text for index, (first, text) in enumerate(kept))


def _redirection(redirection: Redirection) -> str:
    target = redirection.target
    if redirection.flow is Flow.TEXT:
        return f"<<< {target.source or shlex.quote(target.text.removesuffix(chr(10)))}"
    operator = f"{'2' if redirection.descriptor == 2 else ''}{redirection.flow}"
    return operator + (target.text if redirection.flow is Flow.COPY else target.source)
