"""Reads a command line into a flat list of commands, with `sh -c` wrappers unwrapped."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from governance.policy.globs import is_pattern
from governance.policy.lexer import Lexer, Operator, Word, needs_shell, refuse_misleading
from governance.policy.plan import NULL_DEVICE, Flow, Link
from governance.policy.verdict import Refusal, in_stage

MOST_BYTES = 16 * 1024
MOST_STAGES = 20
MOST_WRAPPERS = 3

LINKS = {";": Link.THEN, "\n": Link.THEN, "&&": Link.AND, "||": Link.OR, "|": Link.PIPE, "|&": Link.PIPE}
FLOWS = {"<": Flow.READ, ">": Flow.WRITE, ">|": Flow.WRITE, ">>": Flow.APPEND}
STREAMS = {"1": "1", "2": "2", "/dev/stdout": "1", "/dev/stderr": "2"}
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=", re.ASCII)
KEYWORDS = {"!", "{", "}", "[[", "case", "coproc", "do", "for", "function", "if", "select", "until", "while"}
SHELL = re.compile(r"(?:/usr)?(?:/bin/)?(?:sh|bash|dash|zsh)")
SHELL_OPTION = re.compile(r"-[lc]+|--login|--norc|--noprofile")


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

    @property
    def name(self) -> str:
        return self.words[0].text

    def add(self, word: Word) -> None:
        if self.words:
            self.words.append(word)
        elif ASSIGNMENT.match(word.bare):
            self.assignments.append(word.text)
        elif word.bare in KEYWORDS:
            raise needs_shell(word.text, "shell syntax", "Join plain commands with |, &&, || or ;.")
        else:
            self.words.append(word)


def parse(line: str) -> list[Command]:
    if len(line.encode(errors="replace")) > MOST_BYTES:
        raise Refusal("", f"is longer than {MOST_BYTES // 1024} KiB", "Split it into several proposals.")
    refuse_misleading(line)
    return parse_within(line, stages_before=0, depth=0)


def parse_within(line: str, stages_before: int, depth: int) -> list[Command]:
    written = Parser(line, stages_before).commands()
    commands: list[Command] = []
    for command, following in zip(written, [*written[1:], None], strict=True):
        before = stages_before + len(commands)
        with in_stage(before + 1):
            commands += (
                unwrap(command, following, before, depth) if SHELL.fullmatch(command.name) else [command]
            )
        refuse_too_many(stages_before + len(commands))
    return commands


def refuse_too_many(stages: int) -> None:
    if stages > MOST_STAGES:
        raise Refusal("", f"has more than {MOST_STAGES} stages", "Split it into several proposals.")


class Parser:
    def __init__(self, line: str, stages_before: int) -> None:
        self.tokens = iter(Lexer(line))
        self.stages_before = stages_before
        self.done: list[Command] = []
        self.current = Command(Link.THEN)

    def commands(self) -> list[Command]:
        more = True
        while more:
            refuse_too_many(len(self.done))
            with in_stage(self.stages_before + len(self.done) + 1):
                more = self.step()
        if not self.done:
            raise Refusal("", "is empty", "Send a command line, such as `uptime`.")
        return self.done

    def step(self) -> bool:
        match token := next(self.tokens, None):
            case None:
                if self.current.link is not Link.THEN and not self.current.words:
                    raise Refusal(self.current.link, "has no command after it", "Add one, or remove it.")
                self.end("\n")
            case Word():
                self.current.add(token)
            case Operator(text) if text in LINKS:
                self.end(text)
            case Operator("&"):
                raise needs_shell("&", "a background job", "Remove it, or quote it if it is text.")
            case Operator("(" | ")"):
                fix = "Join plain commands with |, &&, || or ;, and quote parentheses that are text."
                raise needs_shell(token.text, "a subshell", fix)
            case Operator():
                self.current.redirections += self.redirections(token)
        return token is not None

    def end(self, operator: str) -> None:
        command = self.current
        if command.words:
            if operator == "|&":
                command.redirections.append(Redirection(2, Flow.COPY, Word("1")))
            self.done.append(command)
            self.current = Command(LINKS[operator])
        elif command.assignments:
            raise needs_shell(command.assignments[0], "a variable", "Write its value where it is used.")
        elif command.redirections:
            raise Refusal("", "has a redirect without a program", "To empty a file, use `echo -n > FILE`.")
        elif operator != "\n":
            raise Refusal(operator, "has no command before it", "Add one, or remove it.")

    def redirections(self, operator: Operator) -> Iterator[Redirection]:
        text = operator.text
        descriptor = int(">" in text) if operator.descriptor is None else operator.descriptor
        if text in (";;", "<>", "<&") or (descriptor == 0) != ("<" in text):
            raise Refusal(text, "is not supported here", "Use <, >, >>, 2>, 2>&1 or a here-document.")
        if text in ("<<", "<<-"):
            yield Redirection(0, Flow.TEXT, operator.body)
            return
        if not isinstance(target := next(self.tokens, None), Word):
            if target and target.text in ("(", "<"):
                raise needs_shell(f"{text}(", "a process substitution", "Use a pipe, or a workspace file.")
            raise Refusal(text, "has no file after it", "Name one, or quote it if it is text.")
        if text == "<<<":
            yield Redirection(0, Flow.TEXT, Word(target.text + "\n"))
        elif text == ">&" and target.text not in ("1", "2"):
            raise Refusal(f">&{target.text}", "is not supported", "Use >&2, 2>&1 or &> FILE.")
        elif text == ">&" or (text != "<" and target.text in ("/dev/stdout", "/dev/stderr")):
            yield Redirection(descriptor, Flow.COPY, Word(STREAMS[target.text]))
        else:
            yield Redirection(descriptor, FLOWS[text.removeprefix("&")], target)
        if text.startswith("&"):
            yield Redirection(2, Flow.COPY, Word("1"))


def unwrap(wrapper: Command, following: Command | None, stages_before: int, depth: int) -> list[Command]:
    """The commands inside `sh -c '...'`, where putting them in its place keeps the line's meaning."""
    options = [word.text for word in wrapper.words[1:-1]]
    has_line = any(option[1:2] != "-" and "c" in option for option in options)
    if not (has_line and all(map(SHELL_OPTION.fullmatch, options))) or is_pattern(wrapper.words[-1]):
        fix = f"Send the commands themselves, or as `{wrapper.name} -c 'LINE'` with no other option."
        raise Refusal(wrapper.name, "would run commands that the plan does not show", fix)
    if depth >= MOST_WRAPPERS:
        raise Refusal(wrapper.name, "is nested too deeply", "Send the commands without the wrappers.")
    inner = parse_within(wrapper.words[-1].text, stages_before, depth + 1)
    if not fits(wrapper, inner, following):
        fix = "Send the commands without the wrapper, or as two proposals."
        raise Refusal(f"{wrapper.name} -c", "groups commands in a way that a plan cannot keep", fix)
    for command in inner:
        command.assignments[:0] = wrapper.assignments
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
