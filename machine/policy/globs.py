"""Expands patterns as bash does, listing only the folders that the roots allow."""

import fnmatch
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ailab.core.text.phrases import Phrase
from machine.policy.lexer import QUOTED, Word
from machine.policy.roots import Roots, resolve
from machine.policy.verdict import Refusal

MOST_MATCHES = 1000
MOST_ENTRIES = 50_000
MOST_STEPS = 100_000
LONGEST_PATTERN = 1024

PIECE = re.compile(r"[*?]|\[[!^]?+\]?+(?>(?:\[:[a-z]+:\]|[^\]/])*)\]|.", re.DOTALL)
CLASSES = {
    "[:digit:]": "0-9",
    "[:xdigit:]": "0-9A-Fa-f",
    "[:upper:]": "A-ZÀ-ÖØ-Þ",
    "[:lower:]": "a-zß-öø-ÿ",
    "[:alpha:]": "A-Za-zÀ-ÖØ-öø-ÿ",
    "[:alnum:]": "0-9A-Za-zÀ-ÖØ-öø-ÿ",
    "[:space:]": " \t\n",
    "[:blank:]": " \t",
}


def is_pattern(word: Word) -> bool:
    return "*" in word.bare or "?" in word.bare or "]" in word.bare.partition("[")[2]


def components(word: Word) -> Iterator[Word]:
    start = 0
    for text in word.text.split("/"):
        yield Word(text, word.bare[start : start + len(text)])
        start += len(text) + 1


def matcher(word: Word) -> re.Pattern[str]:
    """One component as a regular expression. `fnmatch` builds one that never backtracks far."""
    pattern = ""
    for piece in PIECE.finditer(word.bare):
        text = word.text[piece.start() : piece.end()]
        if len(text) > 1:
            for name, characters in CLASSES.items():
                text = text.replace(name, characters)
            if QUOTED in piece[0] or re.search(r"\[[:.=]", text[1:]):
                raise Refusal(word.text, "is a pattern that is not supported", "Quote it, or name the files.")
            pattern += re.sub(r"^\[\^", "[!", text)
        else:
            pattern += f"[{text}]" if text == "[" or (piece[0] == QUOTED and text in "*?") else text
    return re.compile(fnmatch.translate(pattern))


@dataclass
class Expander:
    """Expands the patterns of one line, and knows what its earlier stages write."""

    roots: Roots
    # Files that will exist by now whatever happens, and files that may.
    certain: set[str] = field(default_factory=set)
    uncertain: set[str] = field(default_factory=set)
    # An earlier program could have made or removed anything in the workspace.
    workspace_changed: bool = False
    matches: int = 0
    entries: int = 0
    steps: int = 0

    def expand(self, word: Word, directory: str) -> list[str]:
        return (self.matching(word, directory) if is_pattern(word) else []) or [word.text]

    def matching(self, word: Word, directory: str) -> list[str]:
        if len(word.text) > LONGEST_PATTERN:
            raise Refusal(word.text, "is too long for a pattern", "Quote it.")
        found = [""]
        parts = list(components(word))
        for position, part in enumerate(parts):
            slash = "/" if position else ""
            if is_pattern(part):
                folders = [prefix + slash for prefix in found]
                found = [
                    folder + name for folder in folders for name in self.names(word, part, folder, directory)
                ]
            else:
                self.walk(word, len(found))
                found = [prefix + slash + part.text for prefix in found]
        found = sorted(path for path in found if self.exists(word, path, directory))
        self.matches += len(found)
        if self.matches > MOST_MATCHES:
            fix = Phrase("Narrow the pattern, or use `find` or `grep -r`.")
            raise Refusal(word.text, Phrase("makes more than {} matches", f"{MOST_MATCHES:,}"), fix)
        return found

    def walk(self, word: Word, steps: int) -> None:
        """Count path components, since a few thousand long paths take minutes to resolve."""
        self.steps += steps
        if self.steps > MOST_STEPS:
            raise Refusal(word.text, "leads to too many paths to check", "Narrow the pattern, or use `find`.")

    def names(self, word: Word, part: Word, prefix: str, directory: str) -> list[str]:
        self.walk(word, prefix.count("/"))
        folder = resolve(prefix, directory)
        self.refuse_if_changed(word, folder)
        self._refuse_private(word, folder)
        if not os.path.isdir(folder):
            return []
        if not (self.roots.contain(folder) or self.roots.list_anywhere):
            raise self.roots.outside(
                word.text, Phrase("is an unquoted pattern that lists a folder outside the roots")
            )
        planned = {
            Path(path).name for path in self.certain | self.uncertain if str(Path(path).parent) == folder
        }
        pattern, shows_dotfiles = matcher(part), part.text.startswith(".")
        names = planned.union(self.listing(word, folder))
        return [name for name in names if pattern.match(name) and (shows_dotfiles or name[0] != ".")]

    def exists(self, word: Word, path: str, directory: str) -> bool:
        self.walk(word, path.count("/"))
        resolved = resolve(path, directory)
        if self.roots.list_anywhere:
            self._refuse_private(word, resolve(str(Path(path).parent), directory))
        if resolved in self.uncertain:
            raise changes(word)
        # Not pathlib: it drops a final slash, which is what makes `*/` match folders alone.
        return os.path.lexists(os.path.join(directory, path)) or (
            resolved in self.certain and path[-1] != "/"
        )

    def _refuse_private(self, word: Word, folder: str) -> None:
        """Nobody approves an expansion, so it must not tell what is in these."""
        if self.roots.list_anywhere and self.roots.is_private(folder):
            cause = Phrase("is a pattern that looks into a home folder or the state folder")
            raise Refusal(word.text, cause, "Use `ls` or `find` on the folder itself.")

    def refuse_if_changed(self, word: Word, folder: str) -> None:
        if self.workspace_changed and Roots(self.roots.workspace).contain(folder):
            raise changes(word)

    def listing(self, word: Word, folder: str) -> Iterator[str]:
        for entry in scan(folder):
            self.entries += 1
            if self.entries > MOST_ENTRIES:
                fix = Phrase("Narrow the pattern, or use `find`.")
                raise Refusal(word.text, Phrase("searches more than {} names", f"{MOST_ENTRIES:,}"), fix)
            yield entry.name


def changes(word: Word) -> Refusal:
    fix = Phrase("Send two proposals: the write first, then the pattern.")
    return Refusal(word.text, "could match a file that an earlier stage writes, so it cannot be frozen", fix)


def scan(folder: str) -> Iterator[os.DirEntry[str]]:
    """A folder that cannot be listed is empty, as it is to bash."""
    try:
        with os.scandir(folder) as entries:
            yield from entries
    except OSError:
        return


def refuse_links_out(option: str, starts: list[str], roots: Roots) -> None:
    """For an option that follows symbolic links: refuse if any link below `starts` leaves the roots."""
    waiting, seen, entries = list(starts), set(starts), 0
    while waiting:
        for entry in scan(waiting.pop()):
            if (entries := entries + 1) > MOST_ENTRIES:
                raise Refusal(option, "follows links in more files than can be checked", "Leave it out.")
            target = resolve(entry.path, "/") if entry.is_symlink() else entry.path
            if not roots.contain(target):
                raise Refusal(option, "would follow a symbolic link out of the roots", "Leave it out.")
            if target not in seen and os.path.isdir(target):
                seen.add(target)
                waiting.append(target)
