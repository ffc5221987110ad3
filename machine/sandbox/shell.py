"""Walks a frozen plan as bash would: conditions, blocks, pipes, `set -e` and the built-ins."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from machine.helper.definitions import PROGRAM_FOLDERS
from machine.helper.protocol import Refused
from machine.kernel.launcher import CANNOT_RUN
from machine.policy.blocks import Body, Step
from machine.policy.builtins import is_builtin, options_set
from machine.policy.plan import NULL_DEVICE, Flow, Link, Stage
from machine.policy.variables import STATUS
from machine.sandbox.stage import OPEN_FLAGS
from machine.sandbox.workspace import open_for_stage

if TYPE_CHECKING:
    from machine.sandbox.execution import Execution

Streams = tuple[int, int, int]
BROKEN_PIPE = 141
_ALSO_BUILT_INTO_BASH = ("cd", "echo", "printf", "pwd", "test")


class Interrupted(Exception):
    """The plan ends here. `code` is None if it was cut short from outside."""

    def __init__(self, code: int | None = None) -> None:
        self.code = code


class _Exit(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


class Task(threading.Thread):
    """A part of the plan that runs beside others. It has its own copies of its streams, and closes them."""

    def __init__(self, work: Callable[[Streams], int], streams: Streams) -> None:
        super().__init__(daemon=True)
        self._work = work
        self._streams = (os.dup(streams[0]), os.dup(streams[1]), os.dup(streams[2]))
        self._outcome: int | Exception = Interrupted()
        self.start()

    def run(self) -> None:
        try:
            self._outcome = self._work(self._streams)
        except Exception as error:  # noqa: BLE001  Raised again by `result`.
            self._outcome = error
        finally:
            for descriptor in self._streams:
                os.close(descriptor)

    def result(self) -> int:
        self.join()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


@dataclass
class Shell:
    """What bash would remember. A subshell, and each part of a pipeline, gets a copy."""

    execution: "Execution"
    directory: str
    status: int = 0
    errexit: bool = False
    pipefail: bool = False
    # The exit code of the first stage of the last pipeline.
    first_status: int = 0

    def run(self, body: Body[Stage], streams: Streams) -> int:
        return self._alone(lambda: self._body(body, streams, tested=False))

    def _alone(self, work: Callable[[], int]) -> int:
        try:
            return work()
        except _Exit as leaving:
            return leaving.code

    def _body(self, body: Body[Stage], streams: Streams, *, tested: bool) -> int:
        """`tested` is true inside a condition, where `set -e` does not apply."""
        links = [steps[0].item.link for steps in body[1:]]
        for steps, following in zip(body, [*links, Link.THEN], strict=True):
            first = steps[0].item
            if not first.link.runs_after(self.status == 0):
                continue
            is_tested = tested or first.negated or following is not Link.THEN
            code = self._pipeline(steps, streams, tested=is_tested)
            opposite = 0 if code else 1
            self.status = opposite if first.negated else code
            # These blocks fail by a command inside, which has had its own turn.
            is_group = len(steps) == 1 and first.keyword in ("if", "for", "{")
            if code and self.errexit and not (is_tested or is_group):
                raise _Exit(code)
        return self.status

    def _pipeline(self, steps: list[Step[Stage]], streams: Streams, *, tested: bool) -> int:
        if self.execution.must_end():
            raise Interrupted
        for step in steps:
            if not step.parts and step.item.directory != self.directory:
                self.execution.say(
                    f"stopped before stage {step.number}, which was approved for {step.item.directory}"
                )
                raise Interrupted(1)
        if len(steps) == 1 and not _is_sandboxed(steps[0].item):
            return self._step(steps[0], streams, tested)
        waits = []
        with ExitStack() as ends:
            source = streams[0]
            for step in steps:
                following, sink = source, streams[1]
                if step is not steps[-1]:
                    following, sink = os.pipe()
                    ends.callback(os.close, following)
                    ends.callback(os.close, sink)
                waits.append(self._start(step, (source, sink, streams[2]), tested))
                source = following
        with ExitStack() as waiting:  # For every one of them, even if one raises.
            codes: list[int] = []
            for wait in reversed(waits):
                waiting.callback(lambda wait: codes.append(wait()), wait)
        if self.execution.cut_short:
            raise Interrupted
        self.first_status = codes[0]
        return next(filter(None, reversed(codes)), 0) if self.pipefail else codes[-1]

    def _start(self, step: Step[Stage], streams: Streams, tested: bool) -> Callable[[], int]:
        if _is_sandboxed(step.item):
            return self.execution.launch(step.position, self._argv(step.item), streams)
        copy = replace(self)
        return Task(lambda own: copy._alone(lambda: copy._step(step, own, tested)), streams).result

    def _argv(self, stage: Stage) -> tuple[str, ...]:
        status = str(self.status) if stage.shows_status else STATUS
        return tuple(word.replace(STATUS, status) for word in stage.argv)

    def _step(self, step: Step[Stage], streams: Streams, tested: bool) -> int:
        self.execution.report_writes(step.position)
        with self._redirected(step.item, streams) as own:
            if own is None:
                if self.errexit and not tested:
                    raise _Exit(1)
                return 1
            if step.parts:
                return self._block(step, own, tested)
            try:
                return (
                    self._ask_helper(step.item, own) if step.item.host_read else self._builtin(step.item, own)
                )
            except BrokenPipeError:
                return BROKEN_PIPE

    @contextmanager
    def _redirected(self, stage: Stage, streams: Streams) -> Iterator[Streams | None]:
        """None if a file cannot be opened."""
        own, execution = list(streams), self.execution
        with ExitStack() as opened:
            for each in stage.redirects:
                if each.flow is Flow.COPY:
                    own[each.descriptor] = own[int(each.target)]
                    continue
                path = each.target if each.writes_file and not execution.plan.dry_run else NULL_DEVICE
                try:
                    own[each.descriptor] = open_for_stage(
                        path, OPEN_FLAGS[each.flow], execution.confinement.account
                    )
                except OSError as error:
                    say(own[2], f"{path}: {error.strerror}")
                    yield None
                    return
                opened.callback(os.close, own[each.descriptor])
            yield own[0], own[1], own[2]

    def _block(self, step: Step[Stage], streams: Streams, tested: bool) -> int:
        bodies = [body for _, body in step.parts[:-1]]
        match step.item.keyword:
            case "if":
                for condition, branch in zip(bodies[::2], bodies[1::2], strict=False):
                    if self._body(condition, streams, tested=True) == 0:
                        return self._body(branch, streams, tested=tested)
                return self._body(bodies[-1], streams, tested=tested) if len(bodies) % 2 else 0
            case "for":
                return self._loop(bodies[1:], streams, tested)
            case "(":
                copy = replace(self)
                return copy._alone(lambda: copy._body(bodies[0], streams, tested=tested))
            case "sh":
                return Shell(self.execution, self.directory).run(bodies[0], streams)
            case "any":
                return replace(self, pipefail=False)._search_each(bodies[0], streams)
            case _:
                return self._body(bodies[0], streams, tested=tested)

    def _search_each(self, pipelines: Body[Stage], streams: Streams) -> int:
        """As zgrep ends: 2 if gzip could not read some file, and else 0 if grep matched in any."""
        codes = []
        for each in pipelines:
            code = self._pipeline(each, streams, tested=True)
            codes.append(2 if self.first_status == 1 else code)
        return 2 if 2 in codes else min(codes)

    def _loop(self, rounds: list[Body[Stage]], streams: Streams, tested: bool) -> int:
        for body in rounds:
            try:
                self._body(body, streams, tested=tested)
            except _Continue:
                self.status = 0
            except _Break:
                return 0
        return self.status if rounds else 0

    def _builtin(self, stage: Stage, streams: Streams) -> int:
        match self._argv(stage):
            case ["cd", target]:
                if not os.path.isdir(target):
                    say(streams[2], f"cd: {target}: No such directory")
                    return 1
                self.directory = target
            case ["set", *arguments]:
                options = options_set(arguments)
                self.errexit = options.get("errexit", self.errexit)
                self.pipefail = options.get("pipefail", self.pipefail)
            case ["exit", *code]:
                raise _Exit(int(code[0]) % 256 if code else self.status)
            case ["break"]:
                raise _Break
            case ["continue"]:
                raise _Continue
            case ["command" | "type" as name, _, *programs]:
                found = list(filter(None, (_find(each, as_file=name == "type") for each in programs)))
                _write(streams[1], "".join(f"{each}\n" for each in found).encode())
                needed = len(programs) if name == "type" else 1
                return 0 if len(found) >= needed else 1
        return 1 if stage.argv[0] == "false" else 0

    def _ask_helper(self, stage: Stage, streams: Streams) -> int:
        helper, read = self.execution.confinement.helper, stage.host_read
        assert read
        try:
            if helper is None:
                raise Refused("This machine has no helper.")
            code = helper.run(
                read.name,
                read.digest,
                stage.argv,
                write=lambda kind, chunk: _write(streams[kind], chunk),
                must_end=self.execution.must_end,
                merged=streams[1] == streams[2],
            )
        except Refused as refusal:
            # Not to its own errors: `2>/dev/null` would make a refusal look like an empty answer.
            self.execution.say(f"{stage.argv[0]}: {refusal}")
            return CANNOT_RUN
        if code is None:
            raise Interrupted
        return code


def _is_sandboxed(stage: Stage) -> bool:
    return bool(stage.program) and not stage.host_read


def _find(name: str, *, as_file: bool) -> str | None:
    if not as_file and (is_builtin([name]) or name in _ALSO_BUILT_INTO_BASH):
        return name
    return shutil.which(name, path=":".join(PROGRAM_FOLDERS))


def _write(descriptor: int, content: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(content)


def say(descriptor: int, message: str) -> None:
    with suppress(BrokenPipeError):
        _write(descriptor, f"ailab: {message}\n".encode())
