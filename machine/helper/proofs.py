"""Under which version of each tracked path its service last ran well.

That takes two facts: the service read that version, which its unit or container shows, and its checks then passed,
which the server tells. A server that lies can only choose among versions that the service has read.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from machine.helper.ledger import Ledger
from machine.helper.lives import SHORT_LIFE
from machine.helper.readers import Reader

# Seconds: from a start until a passing check says something of it, and the same where no check watches.
SETTLING, UNWATCHED = 2, 60
# Seconds. Where nothing shows when a service reads its files, a version must also have lasted this long.
UNSEEN = 3600
# Seconds by which two readings of one moment may differ.
_JITTER = 0.05
_KEPT_OF_A_KIND = 2


class State(Protocol):
    """What is at a path now."""

    @property
    def path(self) -> str: ...
    @property
    def digest(self) -> str: ...
    @property
    def changed_at(self) -> float: ...


@dataclass(frozen=True)
class Load:
    digest: str
    loaded_at: float
    # The service started with it, and did not merely reload it.
    is_start: bool
    ran_well: bool
    id: int = 0


@dataclass(frozen=True)
class Proofs:
    ledger: Ledger
    tracked: str

    def _sql(self, statement: str, *values: object) -> list[Any]:
        return self.ledger.sql(statement, self.tracked, *values)

    def paths(self) -> list[str]:
        return [path for (path,) in self._sql("SELECT DISTINCT path FROM loads WHERE tracked = ?")]

    def loads(self, path: str) -> list[Load]:
        """The newest first."""
        columns = "digest, loaded_at, is_start, ran_well, rowid"
        rows = self._sql(
            f"SELECT {columns} FROM loads WHERE tracked = ? AND path = ? ORDER BY rowid DESC", path
        )
        return [Load(*row) for row in rows]

    def _good(self, path: str, *, is_start: bool = False) -> Load | None:
        return next((each for each in self.loads(path) if each.ran_well and each.is_start >= is_start), None)

    def _add(self, path: str, load: Load) -> None:
        self._sql("DELETE FROM loads WHERE tracked = ? AND path = ? AND NOT ran_well", path)
        about = (load.digest, load.loaded_at, load.is_start, load.ran_well)
        self._sql("INSERT INTO loads VALUES (?, ?, ?, ?, ?, ?)", path, *about)
        good = [each for each in self.loads(path) if each.ran_well and each.is_start == load.is_start]
        for older in good[_KEPT_OF_A_KIND:]:
            self._forget(older)

    def _forget(self, load: Load) -> None:
        self._sql("DELETE FROM loads WHERE tracked = ? AND rowid = ?", load.id)

    def presume(self, state: State) -> None:
        """For what was there when tracking began, and for the absence of a file that is new."""
        self._add(state.path, Load(state.digest, 0, is_start=True, ran_well=True))

    def is_proven(self, state: State) -> bool:
        """The service has started with it and run well, and has taken up nothing else since."""
        latest = self._good(state.path)
        return latest is not None and latest.is_start and latest.digest == state.digest

    def is_settled(self, state: State) -> bool:
        """Nothing that the service does now can change what is known of it."""
        latest = self._good(state.path)
        return bool(latest and self.is_proven(state) and time.time() - latest.loaded_at > SHORT_LIFE)

    def awaits_health(self) -> bool:
        return bool(self._sql("SELECT 1 FROM loads WHERE tracked = ? AND NOT ran_well"))

    def note_loads(self, states: Sequence[State], reader: Reader | None) -> None:
        for state in states:
            if reader and self.is_proven(state):
                self._doubt(state, reader)
            elif not self.is_proven(state) and (load := _load_of(state, reader)):
                latest = next(iter(self.loads(state.path)), None)
                if not (latest and _says_as_much(latest, load)):
                    self._add(state.path, load)

    def _doubt(self, state: State, reader: Reader) -> None:
        """A version under which the service soon crashes has not run well after all."""
        proof, life = self._good(state.path), reader.life
        assert proof
        is_that_life = abs(reader.started_at - proof.loaded_at) < SETTLING
        if time.time() - proof.loaded_at < SHORT_LIFE and (
            life.has_crashed if is_that_life else life.restarts and reader.started_at > proof.loaded_at
        ):
            self._forget(proof)

    def note_health(self, states: Sequence[State], reader: Reader | None, age: float | None) -> None:
        """All the service's checks have passed within the last `age` seconds. None if it has no check."""
        if reader and (
            not reader.life.is_running or (reader.life.restarts and reader.life.seconds < SHORT_LIFE)
        ):
            return
        well_at = time.time() - (UNWATCHED if age is None else age + SETTLING)
        for state in states:
            load = next(iter(self.loads(state.path)), None)
            if load is None or load.ran_well or load.loaded_at > well_at:
                continue
            if abs(load.loaded_at - reader.loaded_at) < _JITTER if reader else load.digest == state.digest:
                self._add(state.path, Load(load.digest, load.loaded_at, load.is_start, ran_well=True))
            else:  # The service has read something else since.
                self._forget(load)

    def is_suspect(self, state: State, reader: Reader | None) -> bool:
        """One that the service has only reloaded is a suspect once a start has failed."""
        latest, started = self._good(state.path), self._good(state.path, is_start=True)
        if latest is None or (started and started.digest == state.digest):
            return False
        if latest.digest != state.digest:
            return True
        has_failed = reader is None or (
            reader.started_at > latest.loaded_at and (not reader.life.is_running or reader.life.restarts > 0)
        )
        return started is not None and has_failed

    def last_good(self, state: State) -> str:
        """The digest that a suspect goes back to."""
        latest = self._good(state.path)
        good = self._good(state.path, is_start=True) if latest and latest.digest == state.digest else latest
        assert good
        return good.digest

    def is_known(self, path: str) -> bool:
        return self._good(path) is not None


def _load_of(state: State, reader: Reader | None) -> Load | None:
    """None unless the service is running on it."""
    if reader is None:
        return Load(state.digest, state.changed_at, time.time() - state.changed_at > UNSEEN, ran_well=False)
    if reader.life.is_running and state.changed_at <= reader.loaded_at:
        return Load(state.digest, reader.loaded_at, state.changed_at <= reader.started_at, ran_well=False)
    return None


def _says_as_much(known: Load, load: Load) -> bool:
    is_current = known.ran_well or abs(known.loaded_at - load.loaded_at) < _JITTER
    return known.digest == load.digest and known.is_start >= load.is_start and is_current
