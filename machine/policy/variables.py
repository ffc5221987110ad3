"""Literal variables. The planner writes their values into the plan, so none is left at run time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from ailab.core.text.phrases import Phrase
from machine.policy.globs import is_pattern
from machine.policy.lexer import Word, needs_shell
from machine.policy.references import Reference
from machine.policy.verdict import Refusal

LONGEST_VALUE = 16 * 1024
LONGEST_TRIMMED = 512
STATUS = "$?"
# A shell or a login sets these, or they change how a shell works.
_SPECIAL = re.compile(
    r"BASH\w*|LD_\w+|HIST(?:CMD|FILE|SIZE)|EPOCH\w+|PS[0-4]|OPT(?:ARG|ERR|IND)|S?RANDOM|E?UID|PPID|GROUPS|SECONDS"
    r"|LINENO|PIPESTATUS|FUNCNAME|SHELL(?:OPTS)?|SHLVL|HOST(?:NAME|TYPE)|OSTYPE|MACHTYPE|(?:OLD)?PWD|(?:CD)?PATH"
    r"|HOME|USER|LOGNAME|ENV|(?:GLOB|EXEC)IGNORE|GLOBSORT|POSIXLY_CORRECT|DIRSTACK|_"
)
_OWN_NAMES = ("HOME", "USER", "HOSTNAME", "ENV")
# It adds only folders in which every program is looked for already.
_USUAL_PATH = re.compile(r"PATH=(?:(?:\$PATH|\$\{PATH\}|(?:/usr(?:/local)?)?/s?bin)(?::|$))+")
# There is no terminal, so these change nothing, and no stage gets them.
_FOR_TERMINALS = re.compile(r"(?:SYSTEMD_|GIT_|MAN)?PAGER|SYSTEMD_(?:COLORS|LESS)|LESS|TERM|DEBIAN_FRONTEND")


@dataclass(frozen=True)
class Scope:
    """What is known at one point of a line. A value of None is known only at run time."""

    values: Mapping[str, str | None] = field(default_factory=dict)
    exported: frozenset[str] = frozenset(["LANG"])
    fixed: frozenset[str] = frozenset()

    def merged(self, *others: "Scope") -> "Scope":
        """What holds whichever of these ways the line went."""
        scopes = (self, *others)
        exported = frozenset().union(*(scope.exported for scope in scopes))
        values = {}
        for name in {name for scope in scopes for name in scope.values}:
            ways = {(scope.values.get(name), name in scope.exported) for scope in scopes}
            values[name] = ways.pop()[0] if len(ways) == 1 else None
        return Scope(values, exported, frozenset().union(*(scope.fixed for scope in scopes)))

    def having(self, name: str, value: str | None) -> "Scope":
        return replace(self, values={**self.values, name: value})

    def fixing(self, name: str) -> "Scope":
        return replace(self, fixed=self.fixed | {name})

    def set(self, name: str, value: str) -> "Scope":
        if name in self.fixed:
            raise Refusal(name, "is read-only, and is set again", "Leave `readonly` out.")
        if (_SPECIAL.fullmatch(name) and name not in _OWN_NAMES) or (name == "IFS" and value.strip(" \t\n")):
            raise Refusal(
                f"{name}={value}", "could change what the commands do", "Leave it out, or rename it."
            )
        return self.having(name, value)

    def assigned(self, word: Word, *, export: bool = False) -> "Scope":
        """After `NAME=VALUE`, `NAME+=VALUE`, or `export NAME`."""
        if _USUAL_PATH.fullmatch(word.text) or word.text == "PATH":
            return self
        target, equals, value = self.whole(word).text.partition("=")
        name = target.removesuffix("+")
        if name != target:
            value = self._value(Reference(0, 0, name, True, ":-"), name) + value
        scope = self.set(name, value) if equals else self
        return replace(scope, exported=scope.exported | {name}) if export else scope

    def environment(self) -> list[str]:
        names = sorted(self.exported & self.values.keys())
        return [f"{name}={self._value(Reference(0, 0, name, True), name)}" for name in names]

    def for_new_shell(self) -> "Scope":
        return Scope({name: self.values[name] for name in self.exported & self.values.keys()}, self.exported)

    def whole(self, word: Word) -> Word:
        """With its variables replaced, as one word."""
        quoted = tuple(replace(each, quoted=True) for each in word.references)
        return self.words(replace(word, references=quoted, has_quotes=True))[0]

    def words(self, word: Word) -> list[Word]:
        """With its variables replaced, and split where bash would split it."""
        if not word.references:
            return [word]
        fields, done = [Word()], 0
        blanks = self._value(Reference(0, 0, "IFS", True, "-", " \t\n"), "$IFS")
        for each in word.references:
            _extend(fields[-1], word, done, each.start)
            value, done = self._value(each, word.text[each.start : each.end]), each.end
            is_default = each.operator.endswith('"') and value == each.argument
            quoted = each.quoted or is_default or each.name == "?"
            first, *rest = [value] if quoted or not blanks else re.split(f"[{blanks}]+", value)
            fields[-1].add(first, quoted=quoted)
            fields += [Word(text, text) for text in rest]
            if sum(len(each.text) + 1 for each in fields) > LONGEST_VALUE:
                raise Refusal(
                    word.text, Phrase("expands to more than {} KiB", LONGEST_VALUE // 1024), "Shorten it."
                )
        _extend(fields[-1], word, done, len(word.text))
        if len(fields) == 1:
            fields[0].has_quotes |= word.has_quotes
        doubtful = word.has_quotes and not all(each.text or each.has_quotes for each in fields)
        if doubtful or any("\\" in each.bare and is_pattern(each) for each in fields):
            raise Refusal(
                word.text, "would be split or matched in a surprising way", "Put it in double quotes."
            )
        return [each for each in fields if each.text or each.has_quotes]

    def _value(self, reference: Reference, typed: str) -> str:
        name, operator = reference.name, reference.operator.rstrip('"')
        if name not in self.values and name == "?":
            raise needs_shell(typed, "a variable", "Use it only in `echo`, `printf`, `test` and `exit`.")
        if name not in self.values:
            if operator.endswith("-") and not _SPECIAL.fullmatch(name) and name != "LANG":
                return reference.argument
            fix = Phrase("Set it first, write its value, or put it in single quotes if it is text.")
            raise Refusal(typed, "is a variable that the line does not set", fix)
        if (value := self.values[name]) is None:
            fix = Phrase("Use it inside the branch that sets it, or send two proposals.")
            raise Refusal(typed, "is a variable whose value is known only at run time", fix)
        if operator[:1] in ("#", "%"):
            return _trimmed(value, operator, reference.argument, typed)
        return value or (reference.argument if operator == ":-" else "")


def reaches_programs(assignment: str) -> bool:
    return not (_FOR_TERMINALS.fullmatch(assignment.partition("=")[0]) or _USUAL_PATH.fullmatch(assignment))


def _extend(word: Word, source: Word, start: int, end: int) -> None:
    word.text += source.text[start:end]
    word.bare += source.bare[start:end]


def _trimmed(value: str, operator: str, pattern: str, typed: str) -> str:
    if len(value) > LONGEST_TRIMMED or value == STATUS:
        raise Refusal(typed, "trims a value that is too long, or not known", "Write the result.")
    for size in sorted(range(len(value) + 1), reverse=len(operator) == 2):
        cut = size if operator[0] == "#" else len(value) - size
        gone, kept = (value[:cut], value[cut:]) if operator[0] == "#" else (value[cut:], value[:cut])
        if fnmatchcase(gone, pattern):
            return kept
    return value
