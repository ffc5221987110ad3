"""Keeps the last few distinct versions of each tracked path, and goes back to one."""

import difflib
import glob
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ailab.core.text.phrases import Phrase, joined
from machine.helper import files
from machine.helper.files import Version
from machine.helper.ledger import Ledger
from machine.helper.protocol import Refused, Restore
from machine.helper.repairs import Tracked

KEPT_VERSIONS = 10
MOST_PATHS = 200
SHORT_DIGEST = 12
# Seconds. A file that has changed more recently may be half written.
SETTLED_AFTER = 0.5


@dataclass(frozen=True)
class History:
    ledger: Ledger
    tracked: Tracked

    def look(self) -> None:
        for pattern in self.tracked.paths:
            with suppress(Refused):  # A repair that needs the path says what is wrong with it.
                for path in self._matches(pattern):
                    try:
                        self._look_at(
                            path, is_new=self._has_met(pattern) and not self._has_met(f"file {path}")
                        )
                    except Refused:
                        self._meet(f"file {path}")  # So that it does not pass for new, once it can be read.
                self._meet(pattern)

    def _has_met(self, name: str) -> bool:
        return bool(self._sql("SELECT 1 FROM patterns WHERE tracked = ? AND pattern = ?", name))

    def _meet(self, name: str) -> None:
        if not self._has_met(name):
            self._sql("REPLACE INTO patterns VALUES (?, ?)", name)

    def _look_at(self, path: str, *, is_new: bool) -> None:
        now = self._read(path)
        if self._kept(path):
            if abs(time.time() - now.changed_at) > SETTLED_AFTER:
                self._keep(now)
        elif now.mode:
            if is_new:
                self._keep(Version(path))
            self._keep(now)

    def _matches(self, pattern: str) -> list[str]:
        beside = (str(Path(pattern).with_name(name)) for name in files.names_beside(pattern))
        present = [path for path in beside if _fits(path, pattern)]
        known = [path for path in self._paths() if _fits(path, pattern)]
        return list(dict.fromkeys([*known, *present]))[:MOST_PATHS]

    def _paths(self) -> list[str]:
        """Those with a kept version, if they are still declared."""
        kept = self._sql("SELECT DISTINCT path FROM versions WHERE tracked = ?")
        return [path for (path,) in kept if any(_fits(path, pattern) for pattern in self.tracked.paths)]

    def _read(self, path: str) -> Version:
        return files.read(path, content=self.tracked.content)

    def _sql(self, statement: str, *values: object) -> list[Any]:
        return self.ledger.sql(statement, self.tracked.name, *values)

    def _kept(self, path: str) -> list[Version]:
        """The newest first."""
        rows = self._sql(
            "SELECT content, uid, gid, mode, changed_at FROM versions WHERE tracked = ? AND path = ? "
            "ORDER BY position DESC",
            path,
        )
        return [Version(path, *row) for row in rows]

    def _keep(self, version: Version, *, is_restored: bool = False) -> None:
        # Data that is gone cannot be brought back, and must never be removed.
        if self._kept(version.path)[:1] == [version] or not (version.mode or self.tracked.content):
            return
        self._sql(
            "REPLACE INTO versions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(version.path, version.digest, version.content, version.uid, version.gid, version.mode),
            *(version.changed_at, is_restored),
        )
        for oldest in self._kept(version.path)[KEPT_VERSIONS:]:
            self._sql("DELETE FROM versions WHERE tracked = ? AND digest = ?", oldest.digest)

    def changes(self) -> Iterator[dict[str, Any]]:
        """Each path that has an earlier version, the latest change first."""
        restored = {
            each for (each,) in self._sql("SELECT digest FROM versions WHERE tracked = ? AND is_restored")
        }
        histories = [kept for kept in map(self._kept, self._paths()) if kept[1:]]
        for now, *earlier in sorted(histories, key=lambda kept: -kept[0].changed_at):
            yield {
                "file": now.path,
                "changed_at": now.changed_at,
                "is_restored": now.digest in restored,
                "versions": [each.digest[:SHORT_DIGEST] for each in earlier],
                "written_at": [each.changed_at or None for each in earlier],
            }

    def flaws(self) -> Iterator[str]:
        """Why a declared path is not tracked. A wildcard may well match links, whose targets are declared too."""
        for pattern in self.tracked.paths:
            try:
                paths = self._matches(pattern) if glob.has_magic(pattern) else [pattern]
            except Refused as flaw:
                paths = []
                yield str(flaw)
            for path in (each for each in paths if each == pattern or not Path(each).is_symlink()):
                try:
                    if not (self._read(path).mode or self._kept(path)):
                        yield Phrase("There is no file {} to track.", path)
                except Refused as flaw:
                    yield str(flaw)

    def plan(self, file: str = "", version: str = "") -> Restore:
        """By default it takes back the latest change that was not itself a restore."""
        self.look()
        paths, problems = self._paths(), []
        if file and file not in paths:
            raise Refused(
                Phrase("That file is not tracked. The tracked ones are: {}.", ", ".join(paths) or "none")
            )
        for path in [file] if file else paths:
            try:
                self._keep(self._read(path))
            except Refused as problem:
                problems.append(problem)
        changes = [each for each in self.changes() if file in ("", each["file"])]
        for change in changes:
            is_the_default = file or not change["is_restored"]
            if version in change["versions"] if version else is_the_default:
                now, *earlier = self._kept(self._read(change["file"]).path)
                return _restore(now, next(each for each in earlier if each.digest.startswith(version)))
        if problems := problems or ([] if changes else [Refused(each) for each in self.flaws()]):
            raise problems[0]
        if kept := [f"{digest} ({each['file']})" for each in changes for digest in each["versions"]]:
            latest = Phrase("The latest changes have been restored already.")
            cause = Phrase("That version is not kept.") if version else latest
            raise Refused(joined(cause, Phrase("The kept versions are: {}.", ", ".join(kept))))
        raise Refused(
            Phrase("Nothing has changed in {} since tracking began.", file or ", ".join(self.tracked.paths))
        )

    def swap(self, path: str, old: str, new: str) -> str:
        """Put the version `new` in the place of `old`, and of no other. Says what it did."""
        self._keep(now := self._read(path))
        if now.digest == new:
            return f"{path} is that version already."
        if now.digest != old:
            raise Refused(f"The file {path} has changed since, so it is left as it is.")
        if (wanted := next((each for each in self._kept(path) if each.digest == new), None)) is None:
            raise Refused(f"That version of {path} is no longer kept.")
        files.write(wanted)
        self._keep(self._read(path), is_restored=True)  # After an undo too: that change has had its try.
        return f"{path} is now version {new[:SHORT_DIGEST]}." if wanted.mode else f"{path} is removed."


def _fits(path: str, pattern: str) -> bool:
    """As in a shell, a wildcard leaves out hidden files. It also leaves out editors' copies and odd names."""
    (folder, name), (wanted_folder, wanted) = os.path.split(path), os.path.split(pattern)
    is_ordinary = name.isprintable() and not name.startswith(".") and not name.endswith("~")
    return path == pattern or (folder == wanted_folder and is_ordinary and fnmatchcase(name, wanted))


def _restore(now: Version, wanted: Version) -> Restore:
    if not now.mode and wanted.content is None:
        raise Refused(Phrase("The path {} is gone, and only its owner and mode were kept.", now.path))
    old, new = ((each.content or b"").decode(errors="backslashreplace").split("\n") for each in (now, wanted))
    diff = "\n".join(list(difflib.unified_diff(old, new, lineterm=""))[2:]).removesuffix("\n ")
    return Restore(now.path, wanted.digest, now.digest, now.changed_at, now.owner, wanted.owner, diff)
