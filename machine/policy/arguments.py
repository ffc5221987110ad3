"""Reads a program's arguments by its rule, to learn what the call would touch. Pure."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from ailab.core.text.phrases import Phrase
from machine.policy.addresses import Address
from machine.policy.rules import Kind, Rule
from machine.policy.text_tools import awk_only_prints, sed_only_prints
from machine.policy.verdict import Refusal, would_work

NUMBER = re.compile(r"[+-]?\d+(?:\.\d+)?[A-Za-z]{0,3}", re.ASCII)
OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
HEALTH_URL = re.compile(
    rf"(?:(?P<scheme>https?)://)?(?:localhost|127(?:\.{OCTET}){{3}}|\[::1\])(?::(?P<port>\d{{1,5}}))?/healthz?",
    re.ASCII,
)
# When ps cannot read its arguments as Unix options, it reads them all again as BSD letters.
PS_SHOWS_ENVIRONMENTS = re.compile(
    r"[acfghjlmnrsuvwxHSTXZ]*e[acefghjlmnrsuvwxHSTXZ]*(?:[okOptU].*[a-z,].*)?", re.DOTALL
)
SHOWS_ENVIRONMENTS = Phrase("could show the environments of processes")
FIND_EXPRESSION = re.compile(r"[(!]|-(?![HLP-]$|O\d$).+", re.DOTALL)
PS_BSD_LETTERS = re.compile(r"[acfhjlmnrsuvwxHSTZ]*(?P<valued>[okOpqtU].*)?")
_FILE_TEST = re.compile(r"-[bcdefgGhkLNOprsSuwx]")


@dataclass
class Call:
    """What one program's arguments ask for."""

    reads: list[str] = field(default_factory=list)
    # Whether an operand is among `reads`. If only options name files, a search starts at `.`.
    names_start: bool = False
    writes: list[str] = field(default_factory=list)
    ports: list[int] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    # For python3: the code itself, or else its file, where "-" is standard input.
    code: str | None = None
    script_file: str | None = None
    script_arguments: tuple[str, ...] = ()
    # For curl: the other machines that it asks, each with its port.
    hosts: list[tuple[str, int]] = field(default_factory=list)


def read_arguments(name: str, rule: Rule, arguments: Sequence[str], *, urls: Sequence[str] = ()) -> Call:
    reader = Reader(name, rule, deque(arguments), urls=urls)
    syntaxes = {"getopt": reader.getopt, "find": reader.find, "ps": reader.ps, "python": reader.python}
    if read := (syntaxes | {"test": reader._test}).get(rule.syntax):
        read()
    return reader.call


@dataclass
class Reader:
    name: str
    rule: Rule
    rest: deque[str]
    call: Call = field(default_factory=Call)
    urls: Sequence[str] = ()

    def refusal(self, argument: str, cause: str) -> Refusal:
        return Refusal(f"{self.name} {argument}".strip(), cause, would_work(self.rule.allow[0]))

    def getopt(self) -> None:
        operands: list[str] = []
        while self.rest:
            argument = self.rest.popleft()
            if argument == "--":
                operands += self.rest
                break
            if argument.startswith("-") and argument != "-":
                self.options(argument)
            else:
                operands.append(argument)
        self.operands(operands)
        if self.rule.requires and (self.rule.requires | {"--help", "--version"}).isdisjoint(
            self.call.options
        ):
            raise self.refusal("", Phrase("needs the option {}", min(self.rule.requires, key=len)))

    def options(self, argument: str) -> None:
        if argument in ("--help", "--version") or re.fullmatch(self.rule.flag_pattern or "", argument):
            self.call.options.append(argument)
        elif argument.startswith("--") or self.knows(argument):
            option, equals, value = argument.partition("=")
            if not self.option(option, value if equals else None) and equals:
                raise self.refusal(option, "takes no value")
        else:
            for position, letter in enumerate(argument[1:], start=2):
                if self.option(f"-{letter}", argument[position:] or None):
                    break

    def knows(self, option: str) -> bool:
        return option in self.rule.flags or option in self.rule.values or option in self.rule.refused

    def option(self, option: str, attached: str | None) -> bool:
        """Check one option, and say whether it takes a value."""
        self.call.options.append(option)
        if option in self.rule.refused:
            raise self.refusal(option, self.rule.refused[option])
        if option in self.rule.pairs:
            if attached is not None or len(self.rest) < 2:
                raise self.refusal(option, "needs a name and a value")
            self.rest.popleft(), self.rest.popleft()
            return True
        if option in self.rule.values:
            if attached is None and not self.rest:
                raise self.refusal(option, "needs a value")
            self.value(
                self.rule.values[option], self.rest.popleft() if attached is None else attached, option
            )
            return True
        if option not in self.rule.flags | self.rule.optional_values | self.rule.follow_links:
            raise self.refusal(option, "is not an option that the policy knows to be harmless")
        return option in self.rule.optional_values

    def operands(self, operands: list[str]) -> None:
        asks_about_itself = {"--help", "--version"} >= set(self.call.options) > set(operands)
        if pattern := self.rule.operand_pattern:
            if not (asks_about_itself or re.fullmatch(pattern, " ".join(operands))):
                raise self.refusal(" ".join(operands), "is not a form that only reads")
            return
        if self.rule.verbs and not asks_about_itself and (operands or not self.rule.verb_optional):
            verb, *operands = operands or [""]
            if verb not in self.rule.verbs:
                raise self.refusal(
                    verb, Phrase("is refused: the policy allows only {}", ", ".join(sorted(self.rule.verbs)))
                )
        kinds = deque(self.rule.operands)
        if kinds and self.rule.replace_first_operand.intersection(self.call.options):
            kinds.popleft()
        for operand in operands:
            if not kinds:
                raise self.refusal(operand, "has an operand that the policy does not allow")
            self.value(kinds[0].removesuffix("...") if kinds[0].endswith("...") else kinds.popleft(), operand)

    def value(self, kind: str, value: str, option: str = "") -> None:
        subject = f"{option} {value}".strip()
        match kind:
            case Kind.READ:
                self.call.reads.append(value)
                if not option:
                    self.call.names_start = True
            case Kind.WRITE:
                self.call.writes.append(value)
            case Kind.NUMBER if not NUMBER.fullmatch(value):
                raise self.refusal(subject, "needs a number there")
            case Kind.HEALTH_URL:
                self._url(value, subject)
            case Kind.SED_SCRIPT if not sed_only_prints(value):
                raise self.refusal(subject, "has a script that could write, run or read something else")
            case Kind.AWK_PROGRAM if not awk_only_prints(value):
                raise self.refusal(subject, "has a program that could write, run or read something else")
            case _ if kind.startswith("/") and not re.fullmatch(kind[1:-1], value):
                raise self.refusal(subject, "has a value that the policy does not allow")

    def _url(self, value: str, subject: str) -> None:
        address = Address.read(value)
        if address and HEALTH_URL.fullmatch(value):
            self.call.ports.append(address.port)
        elif address and address.is_among(self.urls):
            self.call.ports.append(address.port)
            self.call.hosts += [(address.host, address.port)] if address.host != "localhost" else []
        elif self.urls:
            fix = Phrase("The machine's owner has listed {}.", ", ".join(self.urls))
            raise Refusal(
                f"{self.name} {subject}", "is not /health or /healthz on loopback, and is not listed", fix
            )
        else:
            raise self.refusal(subject, "is not /health or /healthz on loopback")

    def _test(self) -> None:
        words = ["", *self.rest, ""] if self.name == "test" else ["", *list(self.rest)[:-1], ""]
        for before, word, after in zip(words, words[1:], words[2:], strict=False):
            if word and (_FILE_TEST.fullmatch(before) or {before, after} & {"-nt", "-ot", "-ef"}):
                self.value(Kind.READ, word)

    def find(self) -> None:
        leading = True
        while self.rest:
            argument = self.rest.popleft()
            # Until the expression begins, `,` and `)` are the names of files.
            if FIND_EXPRESSION.fullmatch(argument):
                leading = False
            if argument.startswith("-") and argument not in ("-", "--", "--help", "--version"):
                self.option(argument, None)
            elif argument != "--" and (
                leading or argument not in ("(", ")", "!", ",", "--help", "--version")
            ):
                self.value(Kind.READ, argument)

    def ps(self) -> None:
        arguments = list(self.rest)
        for before, argument in zip(["", *arguments], arguments, strict=False):
            names_user = re.fullmatch(r"-\w*[uUgGtsp]", before) and PS_SHOWS_ENVIRONMENTS.fullmatch(argument)
            if names_user and before in ("-u", "-U"):
                cause = Phrase("could be read as options that show the environments of processes")
                raise Refusal(f"ps {before} {argument}", cause, would_work(f"ps --user={argument}"))
            if names_user or "environ" in argument:
                raise self.refusal(argument, SHOWS_ENVIRONMENTS)
        while self.rest:
            argument = self.rest.popleft()
            if re.fullmatch(r"-aux[wf]*", argument):
                self.call.options.append("-x")
            elif argument.startswith("-"):
                if re.fullmatch(r"-[^oOC-]*[uUgGtsp].*e.*", argument, re.DOTALL):
                    raise self.refusal(argument, SHOWS_ENVIRONMENTS)
                self.options(argument)
            elif letters := PS_BSD_LETTERS.fullmatch(argument):
                self.call.options.append("-x")
                if len(letters["valued"] or "") == 1 and self.rest:
                    self.rest.popleft()
            elif not re.fullmatch(r"[\d,]+", argument):
                shows = "e" in argument
                raise self.refusal(argument, SHOWS_ENVIRONMENTS if shows else Phrase("is not known"))
        used = set(self.call.options)
        if "-e" in used and used & {"-x", "-u", "-U", "-g", "-G", "-t", "-s"}:
            raise self.refusal(" ".join(arguments), SHOWS_ENVIRONMENTS)

    def python(self) -> None:
        while self.rest and self.rest[0].startswith("-") and self.rest[0] not in ("-", "-c"):
            argument = self.rest.popleft()
            if argument.startswith("--"):
                self.option(argument, None)
                continue
            letters, has_code, code = argument[1:].partition("c")
            for letter in letters:
                self.option(f"-{letter}", None)
            if has_code:
                self.rest.extendleft([code, "-c"] if code else ["-c"])
        first = self.rest.popleft() if self.rest else "-"
        if {"-V", "--version"}.intersection(self.call.options):
            self.call.code = "import platform; print('Python', platform.python_version())"
        elif first != "-c":
            self.call.script_file = first
        elif self.rest:
            self.call.code = self.rest.popleft()
        else:
            raise self.refusal("-c", "needs a value")
        self.call.script_arguments = tuple(self.rest)
