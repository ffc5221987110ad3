"""Reads a command line into a flat list of commands and keywords, with `sh -c` wrappers unwrapped."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ailab.core.text.phrases import Phrase
from machine.policy import keywords
from machine.policy.blocks import CLOSERS, nest
from machine.policy.builtins import CHANGE_THE_SHELL
from machine.policy.globs import is_pattern
from machine.policy.lexer import Lexer, Operator, Word, needs_shell, refuse_misleading
from machine.policy.plan import NULL_DEVICE, Flow, Link
from machine.policy.verdict import Refusal, in_stage

MOST_BYTES = 16 * 1024
MOST_STAGES = 200
MOST_WRAPPERS = 3

LINKS = {";": Link.THEN, "\n": Link.THEN, "&&": Link.AND, "||": Link.OR, "|": Link.PIPE, "|&": Link.PIPE}
FLOWS = {"<": Flow.READ, ">": Flow.WRITE, ">|": Flow.WRITE, ">>": Flow.APPEND}
STREAMS = {"1": "1", "2": "2", "/dev/stdout": "1", "/dev/stderr": "2"}
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=", re.ASCII)
KEYWORDS = {"!", "{", "}", "[[", "case", "coproc", "do", "for", "function", "if", "select", "until", "while"}
SHELL = re.compile(r"(?:/usr)?(?:/bin/)?(?:sh|bash|dash|zsh)")
SHELL_OPTION = re.compile(r"-[lc]+|--login|--norc|--noprofile")
_SET_OPTION = re.compile(r"-[lceuxo]+|pipefail")
_SHEBANG = re.compile(r"#![ \t]*(?:/usr/bin/env[ \t]+(?:-S[ \t]+)?)?(?P<program>/?\w\S*)(?P<options>.*)")
_INSIDE_BLOCKS = ("then", "elif", "else", "do", *CLOSERS)


@dataclass(frozen=True)
class Redirection:
    descriptor: int
    flow: Flow
    target: Word

    @property
    def opens_nothing(self) -> bool:
        return self.flow is Flow.COPY or self.target.text == NULL_DEVICE


@dataclass
class Command:
    link: Link
    assignments: list[str] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    redirections: list[Redirection] = field(default_factory=list)
    # `if`, `then`, `fi` and the like. The first of a block has the block's link, `!` and redirects.
    keyword: str = ""
    negated: bool = False
    # The words of `assignments`.
    assigned: list[Word] = field(default_factory=list)
    fault: Refusal | None = None

    @property
    def name(self) -> str:
        return self.keyword or (self.words[0].text if self.words else "")

    @property
    def problem(self) -> Refusal | None:
        return self.fault or next((word.problem for word in self._every_word if word.problem), None)

    @property
    def _every_word(self) -> list[Word]:
        return [*self.assigned, *self.words, *(each.target for each in self.redirections)]

    @property
    def _is_blank(self) -> bool:
        return not (self.keyword or self.fault or self._every_word)

    @property
    def _is_plain(self) -> bool:
        """Whether it means the same in a wrapper and outside it."""
        is_program = bool(self.words) and not self.keyword and self.name not in CHANGE_THE_SHELL
        return is_program and not self.negated and not any(word.references for word in self._every_word)

    def add(self, word: Word) -> None:
        if self.words:
            self.words.append(word)
        elif ASSIGNMENT.match(word.bare):
            self.assignments.append(word.text)
            self.assigned.append(word)
        elif word.bare in KEYWORDS:
            raise needs_shell(word.text, "shell syntax", "Join plain commands with |, &&, || or ;.")
        else:
            self.words.append(word)


def parse(line: str, *, tolerant: bool = False) -> list[Command]:
    """If `tolerant`, a command that needs a shell carries its `problem`, so that all can be listed."""
    if len(line.encode(errors="replace")) > MOST_BYTES:
        raise Refusal(
            "", Phrase("is longer than {} KiB", MOST_BYTES // 1024), "Split it into several proposals."
        )
    line = line.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\r")
    refuse_misleading(line)
    commands = parse_within(_with_shebang_read(line), stages_before=0, depth=0, tolerant=tolerant)
    nest(commands)
    return commands


def _with_shebang_read(line: str) -> str:
    if not (shebang := _SHEBANG.match(line)):
        return line
    if not SHELL.fullmatch(shebang["program"].rpartition("/")[2]):
        raise Refusal(shebang[0], "names a program that is not a shell", "Send shell commands, without it.")
    options = shebang["options"].strip()
    return f"set {options}{line[shebang.end() :]}" if options.strip("-l") else line


def parse_within(line: str, stages_before: int, depth: int, *, tolerant: bool = False) -> list[Command]:
    written = Parser(line, stages_before, tolerant=tolerant).commands()
    is_plain = all(command._is_plain for command in written)
    commands: list[Command] = []
    for command, following in zip(written, [*written[1:], None], strict=True):
        if command.keyword or command.problem or not SHELL.fullmatch(command.name):
            commands.append(command)
            continue
        before = stages_before + _count(commands)
        try:
            with in_stage(before + 1):
                commands += unwrap(command, following, before, depth, flatten=is_plain, tolerant=tolerant)
        except Refusal as refusal:
            if not tolerant or not refusal.subject:
                raise
            commands.append(replace(command, fault=refusal))
    refuse_too_many(stages_before + _count(commands))
    return commands


def _count(commands: list[Command]) -> int:
    return sum(not command.keyword for command in commands)


def refuse_too_many(stages: int) -> None:
    if stages > MOST_STAGES:
        raise Refusal("", Phrase("has more than {} stages", MOST_STAGES), "Split it into several proposals.")


class Parser:
    def __init__(self, line: str, stages_before: int, *, tolerant: bool = False) -> None:
        self._lexer = Lexer(line, tolerant=tolerant)
        self.tokens = iter(self._lexer)
        self.stages_before = stages_before
        self.done: list[Command] = []
        self.current = Command(Link.THEN)
        self._tolerant = tolerant
        self._open: list[Command] = []
        self._stages = 0

    def commands(self) -> list[Command]:
        more = True
        while more:
            refuse_too_many(self._stages)
            with in_stage(self.stages_before + self._stages + 1):
                more = self.step()
                if not self._tolerant and self.current.problem:
                    raise self.current.problem
        if not self.done:
            raise Refusal("", "is empty", "Send a command line, such as `uptime`.")
        return self.done

    def step(self) -> bool:
        match token := next(self.tokens, None):
            case None:
                if self.current.link is not Link.THEN and self.current._is_blank:
                    raise Refusal(self.current.link, "has no command after it", "Add one, or remove it.")
                self.end("\n")
            case Word():
                self._word(token)
            case Operator(text) if text in LINKS:
                self.end(text)
            case Operator("&"):
                self._refuse(needs_shell("&", "a background job", "Remove it, or quote it if it is text."))
                self.end(";")
            case Operator("("):
                self._parenthesis()
            case Operator(")"):
                if not self.current._is_blank:
                    self.end(";")
                self._continue_block(")")
            case Operator():
                try:
                    self.current.redirections += self.redirections(token)
                except Refusal as refusal:
                    self._refuse(refusal)
                self.current.fault = self.current.fault or token.body.problem
        return token is not None

    def _refuse(self, refusal: Refusal) -> None:
        if not self._tolerant:
            raise refusal
        self.current.fault = self.current.fault or refusal

    def _word(self, word: Word) -> None:
        if self.current.keyword and word.bare in _INSIDE_BLOCKS:
            self.end(";")
        command = self.current
        if command.keyword:
            raise Refusal(
                word.text, Phrase("follows `{}` directly", command.keyword), "Put `;` between them."
            )
        match "" if command._every_word else word.bare:
            case "!" if command.link is not Link.PIPE:
                command.negated = not command.negated
            case "if" | "{":
                self._open_block(word.text)
            case "for":
                command.words = keywords.loop_words(self.tokens)
                self._open_block("for")
            case "while" | "until":
                fix = Phrase("Use `for` over listed words, or send two proposals: look first, then decide.")
                self._refuse(needs_shell(word.text, "a loop whose rounds are known only at run time", fix))
                self._open_block("while")
            case "case":
                self._refuse(needs_shell("case", "shell syntax", "Use `if` and `elif`."))
                keywords.skip(self.tokens, "case", "esac")
            case "function":
                self._refuse_function(next(self.tokens, word).text)
            case "[[":
                command.words = keywords.as_test(self.tokens)
            case keyword if keyword in _INSIDE_BLOCKS:
                self._continue_block(keyword)
            case _:
                command.add(word)

    def _parenthesis(self) -> None:
        command, rest = self.current, self._lexer.line[self._lexer.position :].lstrip(" ")
        if not (
            command.keyword or command._every_word or self._lexer.line.startswith("(", self._lexer.position)
        ):
            return self._open_block("(")
        keywords.skip(self.tokens, "(", ")")
        if rest.startswith(")") and len(command.words) < 2 and not command.assignments:
            return self._refuse_function(command.name)
        what = (
            Phrase("an array")
            if command.assignments and not command.words
            else Phrase("a subshell or arithmetic")
        )
        return self._refuse(
            needs_shell("(", what, "Write the values out, and quote parentheses that are text.")
        )

    def _refuse_function(self, name: str) -> None:
        """The block that follows is its body, and carries the refusal."""
        self._refuse(needs_shell(name, "a function", "Write its commands where they are used."))
        self.current.words.clear()

    def _open_block(self, keyword: str) -> None:
        self.current.keyword = keyword
        self._open.append(self.current)
        self.done.append(self.current)
        self.current = Command(Link.THEN)

    def _continue_block(self, keyword: str) -> None:
        if self.current.link is not Link.THEN or self.current.negated:
            subject = "!" if self.current.negated else self.current.link
            raise Refusal(subject, "has no command after it", "Add one, or remove it.")
        if not self._open:
            raise Refusal(keyword, "belongs to no block", "Remove it, or quote it if it is text.")
        # A block's last keyword stays current, since redirects may follow it.
        self.current.keyword = keyword
        if keyword not in CLOSERS:
            self.done.append(self.current)
            self.current = Command(Link.THEN)

    def end(self, operator: str) -> None:
        command = self.current
        if command._is_blank:
            if operator != "\n" or command.negated:
                raise Refusal(operator.strip() or "!", "has no command before it", "Add one, or remove it.")
            return
        if not (command.words or command.keyword) and command.redirections:
            self._refuse(Refusal("", "has a redirect without a program", "To empty a file, use `: > FILE`."))
        if operator == "|&":
            command.redirections.append(Redirection(2, Flow.COPY, Word("1")))
        if command.keyword:
            block = self._open.pop()
            block.redirections, block.fault = command.redirections, block.fault or command.fault
            command = Command(Link.THEN, keyword=command.keyword)
        else:
            self._stages += 1
        self.done.append(command)
        self.current = Command(LINKS[operator])

    def redirections(self, operator: Operator) -> Iterator[Redirection]:
        text = operator.text
        usual = 1 if ">" in text else 0
        descriptor = usual if operator.descriptor is None else operator.descriptor
        goes_the_right_way = descriptor == 0 if "<" in text else descriptor != 0
        if text in (";;", "<>", "<&") or not goes_the_right_way:
            raise Refusal(text, "is not supported here", "Use <, >, >>, 2>, 2>&1 or a here-document.")
        if text in ("<<", "<<-"):
            yield Redirection(0, Flow.TEXT, operator.body)
            return
        if not isinstance(target := next(self.tokens, None), Word):
            if target and target.text in ("(", "<"):
                keywords.skip(self.tokens, "(", ")")
                raise needs_shell(f"{text}(", "a process substitution", "Use a pipe, or a workspace file.")
            raise Refusal(text, "has no file after it", "Name one, or quote it if it is text.")
        if text == "<<<":
            yield Redirection(0, Flow.TEXT, replace(target, text=target.text + "\n", bare=target.bare + "\n"))
        elif text == ">&" and target.text not in ("1", "2"):
            raise Refusal(f">&{target.text}", "is not supported", "Use >&2, 2>&1 or &> FILE.")
        elif text == ">&" or (text != "<" and target.text in ("/dev/stdout", "/dev/stderr")):
            yield Redirection(descriptor, Flow.COPY, Word(STREAMS[target.text]))
        else:
            yield Redirection(descriptor, FLOWS[text.removeprefix("&")], target)
        if text.startswith("&"):
            yield Redirection(2, Flow.COPY, Word("1"))


def unwrap(
    wrapper: Command,
    following: Command | None,
    stages_before: int,
    depth: int,
    *,
    flatten: bool = True,
    tolerant: bool = False,
) -> list[Command]:
    """The commands inside `sh -c '...'`: in its place where that keeps the meaning, or else as a block."""
    *options, last = wrapper.words[1:] or [Word()]
    texts = [word.text for word in options]
    has_line = any(option[1:2] != "-" and "c" in option for option in texts)
    known = all(SHELL_OPTION.fullmatch(option) or _SET_OPTION.fullmatch(option) for option in texts)
    if not (has_line and known) or is_pattern(last) or last.references:
        fix = Phrase("Send the commands themselves, or as `{} -c 'LINE'` with no other option.", wrapper.name)
        raise Refusal(wrapper.name, "would run commands that the plan does not show", fix)
    if depth >= MOST_WRAPPERS:
        raise Refusal(wrapper.name, "is nested too deeply", "Send the commands without the wrappers.")
    settings = [re.sub(r"(?<!pipefai)l|c", "", each) for each in texts if not SHELL_OPTION.fullmatch(each)]
    line = f"set {' '.join(settings)}\n{last.text}" if settings else last.text
    inner = parse_within(line, stages_before, depth + 1, tolerant=tolerant)
    nest(inner)
    if not (flatten and all(command._is_plain for command in inner) and fits(wrapper, inner, following)):
        return [replace(wrapper, keyword="sh", words=[]), *inner, Command(Link.THEN, keyword=")")]
    for command in inner:
        command.assignments[:0] = wrapper.assignments
        command.assigned[:0] = wrapper.assigned
        command.redirections[:0] = wrapper.redirections
    inner[0].link = wrapper.link
    return inner


def fits(wrapper: Command, inner: list[Command], following: Command | None) -> bool:
    links = {command.link for command in inner[1:]}
    if following and any(command.name == "cd" for command in inner):
        return False
    shareable = Link.PIPE not in links and all(each.opens_nothing for each in wrapper.redirections)
    if links and wrapper.redirections and not shareable:
        return False
    if not (sequence := links - {Link.PIPE}):
        return True
    if following and following.link is Link.PIPE:
        return False
    # && and || group from the left, so `a && (b && c)` is `a && b && c`, but `a && (b || c)` is not.
    return wrapper.link is Link.THEN or sequence == {wrapper.link}
