"""Walks every branch and every round of a parsed line, and has the planner freeze each command."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from ailab.core.text.phrases import Phrase
from machine.policy import builtins
from machine.policy.blocks import Body, Step, nest
from machine.policy.compressed import as_pipelines
from machine.policy.globs import is_pattern
from machine.policy.judge import check_environment
from machine.policy.keywords import literal
from machine.policy.lexer import Word
from machine.policy.parser import ASSIGNMENT, MOST_STAGES, Command, Redirection
from machine.policy.plan import Flow, Link, Stage
from machine.policy.variables import STATUS, Scope, reaches_programs
from machine.policy.verdict import Refusal, would_work

if TYPE_CHECKING:
    from machine.policy.planner import Planner

MOST_KEYWORDS = 5 * MOST_STAGES
MOST_CHARACTERS = 256 * 1024
# Of processor time. The counts above end nearly every costly line long before it.
MOST_SECONDS = 2
# No variable can have this name.
_NULLGLOB = "shopt nullglob"


class _TooMuch(Refusal):
    """Ends the walk, which any other refusal does not."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            "", cause, Phrase("Split it into several proposals, or give one command all the files.")
        )


class Unroller:
    def __init__(self, planner: "Planner") -> None:
        self.stages: list[Stage] = []
        # By the position of the command at fault.
        self.problems: dict[int, Refusal] = {}
        self._planner = planner
        self._directories = planner.directories
        self._depth = self._commands = self._keywords = self._characters = 0
        self._deadline = time.thread_time() + MOST_SECONDS
        # In a loop: the scopes in which `break` or `continue` has left a round.
        self._left: list[Scope] | None = None

    def unroll(self, commands: Sequence[Command]) -> None:
        self._body(nest(commands), Scope())

    def _body(self, body: Body[Command], scope: Scope) -> Scope:
        succeeded, failed = [scope], list[Scope]()
        for steps in body:
            first = steps[0].item
            entering = {Link.AND: succeeded, Link.OR: failed}.get(first.link) or [*succeeded, *failed]
            after = self._pipeline(steps, Scope.merged(*entering))
            cannot_fail = len(steps) == 1 and not (first.name or first.negated)
            succeeded = [*(succeeded if first.link is Link.OR else []), after]
            failed = [*(failed if first.link is Link.AND else []), *([] if cannot_fail else [after])]
        return Scope.merged(*succeeded, *failed)

    def _pipeline(self, steps: list[Step[Command]], scope: Scope) -> Scope:
        first, piped = steps[0].item, len(steps) > 1
        with self._noting(steps[0]):
            self._directories.begin(first.link, first.name)
        directory = self._directories.settle()
        certain = self._directories.is_certain and not self._depth
        if first.link in (Link.THEN, Link.OR):
            self._planner.forget(self._planner.provisional)
        for step in steps:
            if step.parts:
                after = self._block(step, scope, directory, piped)
            else:
                after = self._command(step, scope, directory, piped, certain)
        return scope if piped else after

    @contextmanager
    def _noting(self, step: Step[Command]) -> Iterator[None]:
        try:
            yield
        except _TooMuch:
            raise
        except Refusal as refusal:
            refusal.stage = refusal.stage or step.number
            self.problems.setdefault(step.position, refusal)

    def _command(
        self, step: Step[Command], scope: Scope, directory: str, piped: bool, certain: bool
    ) -> Scope:
        self._commands += 1
        self._spend()
        command = step.item
        declares = not command.words or command.words[0].bare in builtins.DECLARATIONS
        with self._noting(step):
            if problem := self.problems.get(step.position) or command.problem:
                raise problem
            if declares:
                command, scope = self._declare(command, scope)
            command, shows_status = self._substituted(command, scope, directory)
            if command.name == "zgrep" and "zgrep" in self._planner.policy.aliases:
                self._search_compressed(step, command, directory, piped)
                return scope
            if command.name in ("break", "continue"):
                if self._left is None or piped:
                    raise Refusal(command.name, "is not directly inside a `for`", "Remove it.")
                self._left.append(scope)
            freeze = self._planner.change_directory if command.name == "cd" else self._planner.run_program
            stage = freeze(command, directory, piped)
            self.stages.append(replace(stage, negated=command.negated, shows_status=shows_status))
            self._planner.note_writes(stage, certain=certain, piped=piped)
            return scope
        self._directories.end()
        for word in [*step.item.assigned, *step.item.words[1:]] if declares else []:
            scope = scope.having(word.text.partition("=")[0].removesuffix("+"), None)
        return scope

    def _declare(self, command: Command, scope: Scope) -> tuple[Command, Scope]:
        """Do what an assignment, `export`, `readonly` or `shopt` asks. The plan shows it after a `:`."""
        words = command.words[1:] or command.assigned
        if command.name == "shopt":
            if (asked := [word.text for word in words]) not in (["-s", "nullglob"], ["-u", "nullglob"]):
                raise Refusal("shopt", "can set only nullglob", "Leave it out.")
            scope, shown = scope.having(_NULLGLOB, asked[0].removeprefix("-u")), ["shopt", *asked]
        elif not words or (command.words and command.assigned):
            raise Refusal(command.name, "needs names after it", would_work("export LC_ALL=C"))
        else:
            shown = []
            if command.words:  # The words of `export` are all expanded before the first is assigned.
                words = [each if not reaches_programs(each.text) else scope.whole(each) for each in words]
            for word in words:
                if not (ASSIGNMENT.match(word.bare) or re.fullmatch(r"[A-Za-z_]\w*", word.bare, re.ASCII)):
                    raise Refusal(word.text, "is not NAME=VALUE", would_work("export LC_ALL=C"))
                name = word.text.partition("=")[0].removesuffix("+")
                scope = scope.assigned(word, export=command.name == "export")
                scope = scope.fixing(name) if command.name == "readonly" else scope
                shown.append(f"{name}={scope.values[name]}" if scope.values.get(name) else name)
            for each in filter(reaches_programs, scope.environment()):
                check_environment(*each.split("=", 1))
        return replace(command, assignments=[], assigned=[], words=list(map(literal, [":", *shown]))), scope

    def _substituted(self, command: Command, scope: Scope, directory: str) -> tuple[Command, bool]:
        """With no variable left in it, and whether it shows `$?`."""
        inner = scope.having("?", STATUS) if command.name in builtins.SHOW_STATUS else scope
        words = self._words(command.words, inner, directory) or [literal(":")]
        statuses = sum(each.name == "?" for word in command.words for each in word.references)
        if statuses and statuses != sum(word.text.count(STATUS) for word in words):
            raise Refusal(STATUS, "is both text and the exit code here", "Use two commands.")
        if alias := self._planner.policy.aliases.get(words[0].text):
            words[:1] = map(literal, alias.split())
        assignments = scope.environment() + [
            scope.whole(word).text for word in command.assigned if reaches_programs(word.text)
        ]
        return replace(
            command,
            words=words,
            assignments=list(
                filter(
                    reaches_programs,
                    assignments if command.assigned else [*assignments, *command.assignments],
                )
            ),
            redirections=[_redirection(each, scope) for each in command.redirections],
        ), bool(statuses)

    def _words(self, words: list[Word], scope: Scope, directory: str) -> list[Word]:
        found = []
        for word in words:
            found += (fields := scope.words(word))
            self._spend(sum(len(each.text) + 8 for each in fields))
        if scope.values.get(_NULLGLOB, "") is None:
            raise Refusal("shopt", "is set in only some branches", "Set it at the start.")
        if not scope.values.get(_NULLGLOB):
            return found
        matches = self._planner.expander.matching
        return [
            literal(text)
            for word in found
            for text in (matches(word, directory) if is_pattern(word) else [word.text])
        ]

    def _spend(self, characters: int = 0) -> None:
        self._characters += characters
        if self._commands > MOST_STAGES or self._keywords > MOST_KEYWORDS:
            raise _TooMuch(Phrase("has more than {} stages, once its loops are written out", MOST_STAGES))
        if self._characters > MOST_CHARACTERS:
            raise _TooMuch(Phrase("expands to more than {} KiB", MOST_CHARACTERS // 1024))
        if time.thread_time() > self._deadline:
            raise _TooMuch(Phrase("takes too long to check"))

    def _search_compressed(self, step: Step[Command], command: Command, directory: str, piped: bool) -> None:
        arguments = [
            text for word in command.words[1:] for text in self._planner.expander.expand(word, directory)
        ]
        ((block,),) = nest(as_pipelines(command, arguments, self._planner.policy))
        self._commands -= 1
        for each in (block, *(inner for steps in block.parts[0][1] for inner in steps)):
            each.position, each.number = step.position, step.number
        self._block(block, Scope(), directory, piped)

    def _block(self, step: Step[Command], scope: Scope, directory: str, piped: bool) -> Scope:
        opener, left = step.item, self._left
        inner, rounds = scope, None
        with self._noting(step):
            if opener.problem:
                raise opener.problem
            if opener.keyword == "for":
                rounds = self._rounds(step, scope, directory)
            if opener.keyword == "sh":
                for word in opener.assigned:
                    inner = inner.assigned(word, export=True)
                inner = inner.for_new_shell()
            redirections = [_redirection(each, scope) for each in opener.redirections]
            self.stages.append(
                self._planner.open_block(replace(opener, redirections=redirections), directory)
            )
        isolated = piped or opener.keyword in ("(", "sh")
        self._left = None if isolated else left
        self._depth += 1
        with self._directories.in_block(isolated=isolated):
            if opener.keyword == "if":
                inner = self._branches(step, inner, directory)
            elif opener.keyword == "for":
                inner = self._loop(step, inner, directory, rounds)
            elif opener.keyword != "while" or step.position not in self.problems:
                inner = self._body(step.parts[0][1], inner)
        self._depth -= 1
        self._left = left
        self._keyword(directory, step.parts[-1][0].keyword)
        self._planner.forget(self._planner.provisional)
        return scope if isolated else inner

    def _keyword(self, directory: str, *argv: str) -> None:
        self._keywords += 1
        self._spend(sum(map(len, argv)))
        self.stages.append(Stage("", argv, directory, keyword=argv[0]))

    def _branches(self, step: Step[Command], scope: Scope, directory: str) -> Scope:
        ends, ended = [], set()
        for part, body in step.parts[:-1]:
            if part is not step.item:
                self._keyword(directory, part.keyword)
            if part.keyword != "then":
                scope = self._body(body, scope)
                continue
            failed = self._directories.take_failed()
            ends.append(self._body(body, scope))
            ended |= self._directories.courses
            self._directories.courses = failed
        self._directories.courses |= ended
        return scope.merged(*ends)

    def _rounds(self, step: Step[Command], scope: Scope, directory: str) -> list[str]:
        if len(step.parts) != 3:
            raise Refusal("for", "needs one `do`", would_work("for x in a b; do echo $x; done"))
        name, *words = step.item.words
        scope.set(name.text, "x")
        expand = self._planner.expander.expand
        return [text for word in self._words(words, scope, directory) for text in expand(word, directory)]

    def _loop(self, step: Step[Command], scope: Scope, directory: str, rounds: list[str] | None) -> Scope:
        """`rounds` is None if the loop is refused, and its variable then has no value to judge by."""
        name, left = step.item.words[0].text, list[Scope]()
        self._left = left
        for value in rounds or []:
            self._keyword(directory, "do", f"{name}={value}")
            start = len(left)
            scope = self._body(step.parts[1][1], scope.having(name, value)).merged(*left[start:])
        return scope.having(name, None) if rounds is None else scope.merged(*left)


def _redirection(redirection: Redirection, scope: Scope) -> Redirection:
    target = redirection.target
    words = [scope.whole(target)] if redirection.flow is Flow.TEXT else scope.words(target)
    if len(words) != 1:
        raise Refusal(target.text, "is not one word, and a redirect takes one", "Put it in double quotes.")
    return replace(redirection, target=words[0])
