"""Does a shell's plumbing for a frozen plan: pipes, conditions, the deadline and the exit code."""

import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from governance.policy.judge import Access
from governance.policy.plan import NULL_DEVICE, Flow, Plan, Stage
from governance.sandbox.capture import Capture
from governance.sandbox.confinement import Confinement
from governance.sandbox.stage import start
from governance.sandbox.workspace import prepare_workspace, scratch_folder

TIMED_OUT = 124
KILLED = 137
GLANCE = 0.05


class Execution:
    """One run of a plan. Other threads may read its output, and set `stopping` to end it."""

    def __init__(self, plan: Plan, accesses: Sequence[Access], confinement: Confinement) -> None:
        self.plan = plan
        self.accesses = accesses
        self.confinement = confinement
        self.output = Capture()
        self.errors = Capture()
        self.stopping = threading.Event()
        self.timed_out = False
        self.deadline = 0.0
        self.scratch: str | None = None

    def run(self) -> int:
        """Run to the end, and return the exit code. The calling thread's death kills the stages."""
        self.deadline = time.monotonic() + self.plan.timeout
        prepare_workspace(self.confinement.roots.workspace, self.confinement.account)
        with ExitStack() as stack:
            if any(access.grants.scratch for access in self.accesses):
                self.scratch = stack.enter_context(scratch_folder(self.confinement.account))
            return self.run_pipelines()

    def run_pipelines(self) -> int:
        code, directory = 0, self.plan.stages[0].directory
        for positions in self.plan.pipelines:
            first = self.plan.stages[positions[0]]
            if not first.link.runs_after(code == 0):
                continue
            if first.directory != directory:
                self.say(f"stopped before stage {positions[0] + 1}, which was approved for {first.directory}")
                return 1
            if first.is_cd:
                code = self.change_directory(first)
                directory = directory if code else first.argv[1]
            elif self.must_end() or (ended := self.run_pipeline(positions)) is None:
                return TIMED_OUT if self.timed_out else KILLED
            else:
                code = ended
        return code

    def change_directory(self, stage: Stage) -> int:
        if os.path.isdir(stage.argv[1]):
            return 0
        streams: dict[int, Capture] = {1: self.output, 2: self.errors}
        for each in stage.redirects:
            streams[each.descriptor] = streams[int(each.target)] if each.flow is Flow.COPY else Capture()
        streams[2].write(f"ailab: cd: {stage.argv[1]}: No such directory\n".encode())
        return 1

    def run_pipeline(self, positions: list[int]) -> int | None:
        """The last stage's exit code, or None if the pipeline was cut short."""
        with ExitStack() as stack, selectors.DefaultSelector() as selector:
            with ExitStack() as ends:
                output, errors = (
                    self.open_pipe(each, selector, stack, ends) for each in (self.output, self.errors)
                )
                source = os.open(NULL_DEVICE, os.O_RDONLY)
                ends.callback(os.close, source)
                processes = []
                for position in positions:
                    following, sink = source, output
                    if position != positions[-1]:
                        following, sink = os.pipe()
                        ends.callback(os.close, following)
                        ends.callback(os.close, sink)
                    processes.append(self.start(position, (source, sink, errors)))
                    stack.callback(kill, processes[-1])
                    source = following
            if self.collect(selector, processes):
                code = processes[-1].returncode
                return code if code >= 0 else 128 - code
            for process in processes:
                kill(process)
            while self.read_ready(selector, 0):
                pass
            return None

    def open_pipe(
        self, capture: Capture, selector: selectors.BaseSelector, stack: ExitStack, ends: ExitStack
    ) -> int:
        reader, writer = os.pipe()
        stack.callback(os.close, reader)
        ends.callback(os.close, writer)
        selector.register(reader, selectors.EVENT_READ, capture)
        return writer

    def start(self, position: int, streams: tuple[int, int, int]) -> "subprocess.Popen[bytes]":
        stage, access = self.plan.stages[position], self.accesses[position]
        for path in stage.writes if self.plan.dry_run else ():
            self.say(f"dry run: stage {position + 1} would write {path}")
        if self.plan.dry_run and access.writes_workspace and self.confinement.abi is None:
            raise PermissionError(
                "Without the kernel's sandbox, a dry run cannot keep this program from writing"
            )
        scratch = self.scratch if access.grants.scratch else None
        return start(stage, access, self.confinement, streams, scratch=scratch, dry_run=self.plan.dry_run)

    def collect(self, selector: selectors.BaseSelector, processes: "list[subprocess.Popen[bytes]]") -> bool:
        """Read output until every stage has ended, and say whether they did."""
        while waiting := [process for process in processes if selector.get_map() or process.poll() is None]:
            if self.must_end():
                return False
            if selector.get_map():
                self.read_ready(selector, GLANCE)
            else:
                with suppress(subprocess.TimeoutExpired):
                    waiting[0].wait(GLANCE)
        return True

    def read_ready(self, selector: selectors.BaseSelector, timeout: float) -> bool:
        ready = selector.select(timeout)
        for key, _ in ready:
            if chunk := os.read(key.fd, 65536):
                key.data.write(chunk)
            else:
                selector.unregister(key.fd)
        return bool(ready)

    def must_end(self) -> bool:
        self.timed_out = time.monotonic() >= self.deadline
        return self.timed_out or self.stopping.is_set()

    def say(self, message: str) -> None:
        self.errors.write(f"ailab: {message}\n".encode())


def kill(process: "subprocess.Popen[bytes]") -> None:
    """End a stage's whole group, which has other members only where the kernel does not confine."""
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        # A stage stuck on a dead network mount cannot be reaped, and must not hold the worker.
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
