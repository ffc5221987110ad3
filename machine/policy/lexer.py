"""Splits a command line into words and operators as bash does, and refuses what only a shell can do.

It is written by hand because a reader that errs must err by refusing. tree-sitter-bash recovers
from what it does not know, and reads some valid lines, such as `echo a\\n\\ls`, differently from bash.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

from ailab.core.text.phrases import Phrase
from machine.policy.references import REFERENCE, Reference, end_of_expansion
from machine.policy.verdict import Refusal

BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
OPERATOR = re.compile(
    r"&>>?|&&|\|\||\|&|;;|[|;&\n()]|(?P<descriptor>[0-9]+)?(?:<<<|<<-|<<|>>|>\||[<>]&|<>|[<>])"
)
PLAIN = re.compile(r"[^ \t\n|&;()<>'\"\\$`]+")
EXPANSION = re.compile(r"`|\$(?:\\\n)*[A-Za-z0-9_{(\[@*#?$!-]")
C_QUOTED = re.compile(r"\$'((?:[^'\\]|\\[tnr\\'\"])*)'")
C_ESCAPES = {"t": "\t", "n": "\n", "r": "\r"}
TILDE = re.compile(r"~|[A-Za-z_]\w*\+?=(?:.*:)?~", re.ASCII | re.DOTALL)
# What bash takes for a descriptor and OPERATOR does not: `{name}>`, or digits before a continued line.
DESCRIPTOR = re.compile(r"\d+|\{[A-Za-z_]\w*\}", re.ASCII)
# Stands for a quoted character in `Word.bare`. No command can contain it.
QUOTED = "\x00"


@dataclass
class Word:
    text: str = ""
    # The same length as `text`, with each quoted character blanked out.
    bare: str = ""
    has_quotes: bool = False
    # Variables, which `text` holds as they were typed.
    references: tuple[Reference, ...] = ()
    source: str = field(default="", compare=False)
    problem: Refusal | None = None

    def add(self, text: str, *, quoted: bool) -> None:
        self.text += text
        self.bare += QUOTED * len(text) if quoted else text
        self.has_quotes |= quoted


@dataclass
class Operator:
    text: str
    descriptor: int | None = None
    # The text of a here-document, which the lexer fills in when it reaches the next line.
    body: Word = field(default_factory=Word)


def needs_shell(subject: str, what: str, fix: str) -> Refusal:
    return Refusal(subject, Phrase("is {}, which needs a shell", Phrase(what)), fix)


def refuse_misleading(line: str) -> None:
    for position, character in enumerate(line):
        joins_emoji = character == "\u200d" and position and not line[position - 1].isascii()
        hidden = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
        if hidden and character not in "\t\n" and not joins_emoji:
            fix = Phrase("End lines with a line feed alone.") if character == "\r" else Phrase("Remove it.")
            raise Refusal(character, "is a control or invisible character that could mislead a reviewer", fix)


class Lexer:
    """If `tolerant`, a word that needs a shell carries its refusal, and reading goes on."""

    def __init__(self, line: str, *, tolerant: bool = False) -> None:
        self.line = line
        self._tolerant = tolerant
        self._word = Word()
        self.position = 0
        self.awaited: list[tuple[Operator, Word]] = []

    def __iter__(self) -> Iterator[Word | Operator]:
        while self.take(BLANKS) and self.position < len(self.line):
            yield self.operator(match) if (match := self.take(OPERATOR)) else self.word()
        self.read_bodies()

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.line, self.position):
            self.position = match.end()
        return match

    def operator(self, match: re.Match[str]) -> Operator:
        digits = match["descriptor"] or ""
        operator = Operator(match[0].removeprefix(digits), int(digits) if digits in ("0", "1", "2") else None)
        if digits and operator.descriptor is None:
            cause = Phrase("redirects a descriptor other than 0, 1 and 2")
            self._refuse(operator.body, Refusal(match[0], cause, "Put a space before it."))
        if operator.text == "\n":
            self.read_bodies()
        elif operator.text in ("<<", "<<-"):
            self.take(BLANKS)
            if not (delimiter := self.word()).text:
                raise Refusal(operator.text, "has no delimiter", "Write it as <<'EOF'.")
            operator.body.problem = operator.body.problem or delimiter.problem
            self.awaited.append((operator, delimiter))
        return operator

    def read_bodies(self) -> None:
        for operator, delimiter in self.awaited:
            for row in self.line[self.position :].split("\n"):
                self.position += len(row) + 1
                text = row.lstrip("\t") if operator.text == "<<-" else row
                if text == delimiter.text:
                    break
                if not delimiter.has_quotes and re.search(r"[$`\\]", text):
                    fix = Phrase("Quote its delimiter: <<'{}'.", delimiter.text)
                    what = Phrase("a here-document with expansions")
                    self._refuse(operator.body, needs_shell(f"<<{delimiter.text}", what, fix))
                operator.body.add(text + "\n", quoted=True)
            else:
                fix = Phrase("End it with a line that holds only {}.", delimiter.text)
                raise Refusal(f"<<{delimiter.text}", "is a here-document that never ends", fix)
        self.awaited.clear()

    def word(self) -> Word:
        word, start = Word(), self.position
        while self.position < len(self.line) and self.line[self.position] not in " \t\n|&;()<>":
            self.read_part(word)
        word.source = self.line[start : self.position]
        if DESCRIPTOR.fullmatch(word.bare) and self.line.startswith(("<", ">"), self.position):
            raise Refusal(word.text, "would name the descriptor of a redirect", "Put a space after it.")
        if has_braces(word.bare):
            self._refuse(
                word,
                needs_shell(word.text, "a brace expansion", "Write each word out, or quote it."),
            )
        if TILDE.match(word.bare):
            fix = Phrase("Write a full path inside the roots, or quote it.")
            self._refuse(word, needs_shell(word.text, "a home folder", fix))
        return word

    def read_part(self, word: Word) -> None:
        self._word = word
        if typed := self._expansion(len(word.text), quoted=False):
            word.text += typed
            word.bare += QUOTED * len(typed)
            return None
        if match := self.take(PLAIN):
            return word.add(match[0], quoted=False)
        if match := self.take(C_QUOTED):
            text = re.sub(r"\\(.)", lambda escape: C_ESCAPES.get(escape[1], escape[1]), match[1])
            return word.add(text, quoted=True)
        character, following = self.advance(), self.line[self.position : self.position + 1]
        if character == "'":
            word.add(self.single_quoted(), quoted=True)
        elif character == '"':
            word.add(self.double_quoted(), quoted=True)
        elif character == "$" and self.line[self.position :].lstrip("\\\n")[:1] in ("'", '"'):
            self._refuse(
                word,
                needs_shell(f"${following}", "a special quotation", "Use plain single quotes."),
            )
        elif character == "$" or not following:
            word.add(character, quoted=False)
        elif self.advance() != "\n":
            word.add(following, quoted=True)
        return None

    def advance(self) -> str:
        self.position += 1
        return self.line[self.position - 1 : self.position]

    def single_quoted(self) -> str:
        text, closed, _ = self.line[self.position :].partition("'")
        if not closed:
            raise Refusal(f"'{text}", "has a quote that is never closed", "Close it.")
        self.position += len(text) + 1
        return text

    def double_quoted(self) -> str:
        text = ""
        while True:
            if typed := self._expansion(len(self._word.text) + len(text), quoted=True):
                text += typed
                continue
            if (character := self.advance()) == '"':
                return text
            if not character:
                raise Refusal(f'"{text}', "has a quote that is never closed", "Close it.")
            if character == "\\" and self.line.startswith(("$", "`", '"', "\\", "\n"), self.position):
                character = self.advance().strip("\n")
            text += character

    def _expansion(self, offset: int, *, quoted: bool) -> str:
        """Read the variable or substitution that starts here, if one does, and return it as typed."""
        start = self.position
        if match := self.take(REFERENCE):
            self._word.references += (Reference.read(match, offset, quoted=quoted),)
            return match[0]
        try:
            self.refuse_expansion()
        except Refusal as refusal:
            self._refuse(self._word, refusal)
            self.position = end_of_expansion(self.line, start)
        return self.line[start : self.position]

    def _refuse(self, word: Word, refusal: Refusal) -> None:
        if not self._tolerant:
            raise refusal
        word.problem = word.problem or refusal

    def refuse_expansion(self) -> None:
        if not (match := EXPANSION.match(self.line, self.position)):
            return
        subject = self.line[self.position :].split(maxsplit=1)[0].rstrip('"')
        if match[0] in ("`", "$("):
            fix = Phrase("Use two proposals: the inner command first, then its result in a second proposal.")
            raise needs_shell(subject, "a command substitution", fix)
        raise needs_shell(subject, "a variable", "Write its value, or put it in single quotes if it is text.")


def has_braces(bare: str) -> bool:
    """Errs towards yes: any comma or `..` between a first `{` and a last `}`."""
    inside = bare.partition("{")[2].rpartition("}")[0]
    return "," in inside or ".." in inside
