import os
import re
from dataclasses import dataclass
from pathlib import Path

from ailab.core.text.phrases import Phrase, joined
from machine.policy.plan import NULL_DEVICE
from machine.policy.verdict import Refusal

_LISTING_WORKS = Phrase(
    "`ls`, `stat`, `du` and `find` work anywhere, and the owner can add a folder to AILAB_READ_ROOTS."
)


def resolve(path: str, directory: str) -> str:
    """Where a path leads, through symbolic links. One that does not exist is where it would be."""
    try:
        # Twice, because at a loop of links `realpath` returns the rest of the path unresolved.
        resolved = os.path.realpath(os.path.realpath(Path(directory, path)))
    except (OSError, RecursionError):
        raise Refusal(path, "leads through links that cannot be followed", "Name the file itself.") from None
    # /proc/self will be the stage, and not the process that plans it.
    own = f"/proc/{os.getpid()}"
    if within(resolved, own) and not re.match(r"/proc/\d", os.path.normpath(Path(directory, path))):
        return resolved.replace(own, "/proc/self", 1)
    return resolved


def within(path: str | Path, folder: str | Path) -> bool:
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")


def _fits(path: str, pattern: str) -> bool:
    """`*` stays within one name. A last `/**` stands for all below a folder."""
    candidates = Path(path).parents if pattern.endswith("/**") else [Path(path)]
    return any(each.match(pattern.removesuffix("/**")) for each in candidates)


@dataclass(frozen=True)
class Roots:
    """The folders that commands may name, as resolved paths."""

    workspace: str
    read_only: tuple[str, ...] = ()
    # Files that a command may read by naming them, such as /proc/*/status.
    patterns: tuple[str, ...] = ()
    # Whether names, sizes and modes can be seen outside the roots.
    list_anywhere: bool = False
    # The state folder and the home folders.
    private: tuple[str, ...] = ()

    @property
    def all(self) -> tuple[str, ...]:
        return (self.workspace, *self.read_only)

    def contain(self, resolved: str) -> bool:
        return any(within(resolved, root) for root in self.all)

    def is_private(self, resolved: str) -> bool:
        is_home = resolved.startswith(("/home/", "/var/home/")) or any(
            within(resolved, each) for each in self.private
        )
        return is_home and not self.contain(resolved)

    def outside(self, subject: str, cause: str = "") -> Refusal:
        fix = Phrase("Commands can read in {}.", ", ".join(self.all))
        if self.list_anywhere:
            fix = joined(fix, _LISTING_WORKS)
        return Refusal(subject, cause or Phrase("is outside the roots"), fix)

    def listable(self, path: str, directory: str) -> str:
        """For a program that opens no file. Looking at a path outside the roots is left to run time."""
        return (
            os.path.normpath(Path(directory, path)) if self.list_anywhere else self.readable(path, directory)
        )

    def readable(self, path: str, directory: str) -> str:
        resolved = resolve(path, directory)
        if resolved == NULL_DEVICE or self.contain(resolved):
            return resolved
        if any(_fits(resolved, each) for each in self.patterns) and not self.is_private(resolved):
            return resolved
        by_link = self.contain(os.path.normpath(Path(directory, path)))
        raise self.outside(path, Phrase("is a symbolic link that leads outside the roots") if by_link else "")

    def writable(self, path: str, directory: str) -> str:
        resolved = resolve(path, directory)
        if resolved == NULL_DEVICE or within(resolved, self.workspace):
            return resolved
        raise Refusal(path, "would be written outside the workspace", Phrase("Write in {}.", self.workspace))
