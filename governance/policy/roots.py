import os
from dataclasses import dataclass
from pathlib import Path

from governance.policy.plan import NULL_DEVICE
from governance.policy.verdict import Refusal


def resolve(path: str, directory: str) -> str:
    """Where a path leads, through symbolic links. One that does not exist is where it would be."""
    try:
        # Twice, because at a loop of links `realpath` returns the rest of the path unresolved.
        return os.path.realpath(os.path.realpath(Path(directory, path)))
    except (OSError, RecursionError):
        raise Refusal(path, "leads through links that cannot be followed", "Name the file itself.") from None


def within(path: str | Path, folder: str | Path) -> bool:
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")


@dataclass(frozen=True)
class Roots:
    """The folders that commands may name, as resolved paths."""

    workspace: str
    read_only: tuple[str, ...] = ()

    @property
    def all(self) -> tuple[str, ...]:
        return (self.workspace, *self.read_only)

    def contain(self, resolved: str) -> bool:
        return any(within(resolved, root) for root in self.all)

    def outside(self, subject: str, how: str = "is") -> Refusal:
        return Refusal(subject, f"{how} outside the roots", f"Commands can read in {', '.join(self.all)}.")

    def readable(self, path: str, directory: str) -> str:
        resolved = resolve(path, directory)
        if resolved == NULL_DEVICE or self.contain(resolved):
            return resolved
        by_link = self.contain(os.path.normpath(Path(directory, path)))
        raise self.outside(path, "is a symbolic link that leads" if by_link else "is")

    def writable(self, path: str, directory: str) -> str:
        resolved = resolve(path, directory)
        if resolved == NULL_DEVICE or within(resolved, self.workspace):
            return resolved
        raise Refusal(path, "would be written outside the workspace", f"Write in {self.workspace}.")
