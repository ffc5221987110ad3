"""Answers a request about repairs. Nothing here trusts that the server has checked anything."""

import hashlib
import json
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ailab.core.text.phrases import Phrase
from machine.helper import files, programs
from machine.helper.definitions import SHIPPED, choose, find_program
from machine.helper.ledger import Ledger
from machine.helper.loading import Definitions, load_definitions, load_reads
from machine.helper.protocol import Action, Order, Refused, RepairRequest, Step
from machine.helper.reading import identity
from machine.helper.repairs import EMPTY, PARTS, PUT_BACK, RESTORE, RESTORE_ARGUMENTS, VALIDATE, fill
from machine.helper.tracking import History
from machine.helper.trust import require_trusted

PAUSE_FILE = "pause"
UNDO_WITHIN = 3600
_TRACKING = "the tracked files"
_PATIENCE = 5

Reply = Callable[[object], None]


def definitions_in(folder: Path) -> Definitions:
    """Read for each request, so that a change counts at once."""
    require_trusted([folder, *folder.glob("*.toml")])
    return load_definitions(folder)


@dataclass(frozen=True)
class Repairer:
    folder: Path
    state: Path

    @cached_property
    def _definitions(self) -> Definitions:
        return definitions_in(self.folder)

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self.state)

    def serve(self, request: RepairRequest, reply: Reply) -> None:
        """For a start or an undo it replies first, and then works on whether or not the caller is there."""
        match request.action:
            case Action.MENU:
                reply(self._menu())
            case Action.PLAN:
                reply(asdict(self._order(request)))
            case Action.START:
                self._start(request, reply)
            case Action.UNDO:
                self._undo(request.run, reply)
            case Action.STOP:
                self._ledger.sql("UPDATE runs SET stopped = 'It was cancelled.' WHERE id = ?", request.run)
                reply(None)
            case Action.PROGRESS:
                reply(asdict(self._ledger.progress(request.run)))

    def look_at_tracked(self) -> None:
        for name in self._definitions.tracked:
            with self._ledger.alone(_TRACKING, _PATIENCE):
                self._history(name).look()

    def _history(self, name: str) -> History:
        return History(self._ledger, self._definitions.tracked[name])

    def _menu(self) -> dict[str, object]:
        self.look_at_tracked()
        return {
            "repairs": {name: repair.table for name, repair in self._definitions.repairs.items()},
            "changes": {name: list(self._history(name).changes()) for name in self._definitions.tracked},
            "untracked": [each for name in self._definitions.tracked for each in self._history(name).flaws()],
            "problem": self._pause(),
        }

    def _pause(self) -> str:
        path = self.folder / PAUSE_FILE
        return (
            Phrase("Repairs are paused on this machine, until its owner removes {}.", path)
            if path.exists()
            else ""
        )

    def _order(self, request: RepairRequest) -> Order:
        """What would run, if it may run now."""
        repairs, given = self._definitions.repairs, request.arguments
        if (repair := repairs.get(request.repair)) is None:
            valid = (
                Phrase("The repairs are: {}.", ", ".join(repairs))
                if repairs
                else Phrase("Its owner has declared none.")
            )
            raise Refused(Phrase("This machine has no repair called `{}`. {}", request.repair[:100], valid))
        repair.judge(given)
        if paused := self._pause():
            raise Refused(paused)
        service, restore = repair.service_with(given), None
        if not request.dry_run:
            self._ledger.require_turn(repair, service)
        if repair.restores:
            with self._ledger.alone(_TRACKING, _PATIENCE):
                restore = self._history(repair.restores).plan(
                    *(given.get(key, "") for key in RESTORE_ARGUMENTS)
                )
        parts: dict[str, Any] = {part: _filled(getattr(repair, part), given) for part in PARTS}
        if request.dry_run:
            _require_programs([step for steps in parts.values() for step in steps])
        order = Order(
            repair.name,
            repair.title_with(given),
            service,
            tuple(sorted(given.items())),
            **parts,
            verify_within=repair.verify_within,
            timeout=repair.timeout,
            restore=restore,
        )
        whole = json.dumps([repair.digest, asdict(order)], sort_keys=True)
        return replace(order, digest=hashlib.sha256(whole.encode()).hexdigest())

    def _start(self, request: RepairRequest, reply: Reply) -> None:
        self._ledger.require_unused(run := request.run)
        if (order := self._order(request)).digest != request.digest:
            raise Refused(changed_since(order.name))
        with self._ledger.repairing(order.service):
            if not request.dry_run:  # Again, now that no other repair of the service can slip in.
                self._ledger.require_turn(self._definitions.repairs[order.name], order.service)
            if not self._ledger.open(run, order):
                self._ledger.require_unused(run)
            reply(None)
            if self._run_part(run, order, "precondition") and not request.dry_run:
                self._run_part(run, order, "steps")
            self._ledger.change(run, is_active=False)

    def _undo(self, run: str, reply: Reply) -> None:
        order = self._ledger.order_of(run)
        if paused := self._pause():
            raise Refused(paused)
        repair = self._definitions.repairs.get(order.name)
        if not (repair and repair.undo):
            raise Refused(f"The repair {order.name} has no undo.")
        if _filled(repair.undo, dict(order.arguments)) != _filled(order.undo, {}):
            raise Refused(f"The undo of {order.name} has changed since the repair ran.")
        with self._ledger.repairing(order.service):
            self._ledger.begin_undo(run, order.service, UNDO_WITHIN)
            reply(None)
            self._run_part(run, order, "undo")
            self._ledger.change(run, is_active=False)

    def _run_part(self, run: str, order: Order, part: str) -> bool:
        """Whether all its steps succeeded. Each is written down before it begins."""
        for number, argv in enumerate(getattr(order, part), start=1):
            if why := self._pause() or self._ledger.sql("SELECT stopped FROM runs WHERE id = ?", run)[0][0]:
                self._ledger.change(run, stopped=why)
                return False
            if (part, number) == ("steps", 1):
                self._ledger.change(run, started_at=time.time())
            self._ledger.note(run, Step(part, number, None, ""))
            signal.alarm(order.timeout + 60)  # For a file on a mount that hangs.
            try:
                code, output = self._run_step(order, argv)
            except (Refused, OSError) as error:
                code, output = 1, f"ailab: {error}\n"
            self._ledger.note(run, Step(part, number, code, output))
            if code:
                return False
        return True

    def _run_step(self, order: Order, argv: Sequence[str]) -> tuple[int, str]:
        if argv[0] == VALIDATE:
            return self._validate(argv[1:], order.timeout)
        if argv[0] == EMPTY:
            return 0, f"{argv[1]} is empty now. It had {files.empty(argv[1]):,} bytes.\n"
        if argv[0] in (RESTORE, PUT_BACK):
            return 0, f"{self._swap(order, back=argv[0] == PUT_BACK)}\n"
        return programs.run(argv, find_program(argv[0]), order.timeout, identity())

    def _validate(self, argv: Sequence[str], timeout: int) -> tuple[int, str]:
        """As a host read would run it: as root only if root alone can write its configuration."""
        require_trusted([SHIPPED / "validators.toml"])
        reads = {**load_reads(SHIPPED, "validators.toml"), **self._definitions.reads}
        if (read := choose([each for each in reads.values() if each.configuration], argv)) is None:
            raise Refused(f"No validator is declared for `{' '.join(argv)}`. See docs/helper.md.")
        return programs.run(read.judge(argv), read.program(argv[0]), timeout, identity(read))

    def _swap(self, order: Order, *, back: bool) -> str:
        assert order.restore
        name = next(step[1] for step in order.steps if step[0] == RESTORE)
        if name not in self._definitions.tracked:
            raise Refused(f"There is no [tracked.{name}] any more.")
        old, new = order.restore.replaces, order.restore.version
        with self._ledger.alone(_TRACKING, _PATIENCE):
            versions = (new, old) if back else (old, new)
            return self._history(name).swap(order.restore.path, *versions)


def _filled(steps: Sequence[Sequence[str]], arguments: Mapping[str, str]) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(fill(word, arguments) for word in step) for step in steps)


def _require_programs(steps: Sequence[Sequence[str]]) -> None:
    """A dry run skips the steps, so nothing else would show a misspelt program."""
    for program, *_ in steps:
        if not program.startswith("@") and not Path(find_program(program)).is_file():
            raise Refused(
                f"The program `{program}` is not installed. Correct the definition, or give its full path."
            )


def changed_since(name: str) -> str:
    return Phrase(
        "The repair {}, or the file that it restores, has changed since it was planned. Propose it again.",
        name,
    )
