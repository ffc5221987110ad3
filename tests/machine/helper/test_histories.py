"""Random histories of a service and its files. The files and the record are real, and the clock is not."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from hypothesis import example, given, settings
from hypothesis import strategies as st

from machine.helper import files, proofs, tracking
from machine.helper.ledger import Ledger
from machine.helper.lives import Life
from machine.helper.protocol import Refused
from machine.helper.readers import Reader
from machine.helper.repairs import Tracked

NAMES = ["main.conf", "site.conf", "new.conf"]
DAY = 24 * 3600
A_FILE = st.sampled_from(NAMES)
EVENTS = st.one_of(
    st.tuples(st.just("edit"), A_FILE, st.sampled_from(["good", "good", "bad", "bad", "crashing"])),
    st.tuples(st.sampled_from(["delete", "revert", "save_often", "bloat"]), A_FILE),
    st.tuples(st.sampled_from(["restart", "restart", "reload", "kill", "restore"])),
    st.tuples(st.just("pass_checks"), st.sampled_from([20, 600, 90 * DAY])),
)


class Service:
    """It does not start on a `bad` file, and soon dies of a `crashing` one. `well` is what it last ran well on."""

    def __init__(self, folder):
        self.folder, self.ledger, self.serial = folder / "etc", Ledger(folder / "record"), itertools.count()
        self.folder.mkdir()
        self.now, self.changed_at, self.tried = 10.0**9, dict.fromkeys(NAMES, 0), set()
        for name in NAMES[:2]:
            self.put(name, f"good {name}")
        self.now += DAY
        self.loaded = self.well = self.contents()
        self.is_running, self.has_crashed, self.started_at = True, False, self.now

    def contents(self):
        paths = [self.folder / name for name in NAMES]
        return {each.name: each.read_text()[:50] if each.exists() else "" for each in paths}

    def history(self):
        life = Life(self.is_running, self.now - self.started_at, has_crashed=self.has_crashed)
        tracked = Tracked("toy", paths=[f"{self.folder}/*.conf"])
        return tracking.History(self.ledger, tracked, lambda: Reader(life, self.started_at, self.started_at))

    def tick(self):
        self.now += 10
        self.history().look()
        self.now += 1

    def put(self, name, text):
        self.changed_at[name] = self.now
        (self.folder / name).unlink(missing_ok=True)
        if text:
            (self.folder / name).write_text(text)

    def edit(self, name, kind):
        self.put(name, f"{kind} {next(self.serial)}")

    def delete(self, name):
        self.put(name, "")

    def bloat(self, name):
        self.put(name, f"bad and too large {next(self.serial)}".ljust(files.MOST_BYTES + 1))

    def revert(self, name):
        self.put(name, self.well[name])

    def save_often(self, name):
        for _ in range(tracking.KEPT_VERSIONS + 2):
            self.edit(name, "bad")
            self.tick()

    def restart(self):
        self.loaded, self.started_at = self.contents(), self.now
        self.has_crashed = "bad" in str(self.loaded)
        self.is_running = not self.has_crashed
        if self.is_running and "crashing" in str(self.loaded):
            self.tick()
            self.history().note_health(1)
            self.is_running, self.has_crashed = False, True

    def reload(self):
        """One that rejects a reload goes on with what it had."""
        if self.is_running and "bad" not in str(self.contents()):
            self.restart()

    def kill(self):
        self.is_running = False

    def pass_checks(self, seconds):
        self.now += seconds
        if self.is_running:
            self.history().note_health(1)
            self.well = self.loaded

    def restore(self):
        present = self.contents()
        changed = {name for name in NAMES if present[name] != self.well[name]}
        try:
            restore = self.history().plan()
        except Refused as refusal:
            self.judge(str(refusal), {name: present[name] for name in changed})
            return
        name = Path(restore.path).name
        assert name in changed
        self.changed_at[name] = self.now
        self.history().swap(restore.path, restore.replaces, restore.version)
        assert self.contents() == present | {name: self.well[name]}
        self.tried.add((name, self.well[name]))

    def judge(self, refusal, changed):
        if "too large" in str(changed):
            assert "cannot be restored" in refusal
        elif "long ago" in refusal:
            [name] = [each for each in changed if f"/{each} " in refusal]
            assert self.started_at < self.changed_at[name] < self.now - 3600
        elif changed:
            assert "restored already" in refusal
            assert set(changed.items()) <= self.tried
        else:
            assert "Nothing has changed" in refusal


@settings(max_examples=200)
@given(st.lists(EVENTS, min_size=4, max_size=25))
@example([("edit", "site.conf", "good"), ("bloat", "main.conf"), ("restart",)])
@example([("edit", "new.conf", "good"), ("restart",), ("pass_checks", 90 * DAY), ("kill",)])
@example([("edit", "main.conf", "bad"), ("restart",), ("revert", "main.conf")])
@example([("save_often", "main.conf"), ("restart",)])
@example([("edit", "main.conf", "bad"), ("pass_checks", 90 * DAY), ("restart",)])
def test_a_restore_gives_the_last_content_that_ran_well_or_refuses_with_the_reason(events):
    with tempfile.TemporaryDirectory() as folder:
        service, read = Service(Path(folder).resolve()), tracking.History._state_of
        service.ledger.sql("PRAGMA synchronous = OFF")
        clock = SimpleNamespace(time=lambda: service.now)

        def dated(history, path):
            return replace(read(history, path), changed_at=service.changed_at[Path(path).name])

        with (
            patch.object(tracking, "time", clock),
            patch.object(proofs, "time", clock),
            patch.object(tracking.History, "_state_of", dated),
        ):
            service.tick()
            for name, *arguments in [*events, ("restore",), ("restore",)]:
                getattr(service, name)(*arguments)
                service.tick()
