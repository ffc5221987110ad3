from dataclasses import dataclass


@dataclass(frozen=True)
class Effects:
    """What a plan would do, as its node found when it was proposed. Rules read this, and never a sentence."""

    # With those that a dry run only reports.
    writes: tuple[str, ...] = ()
    overwrites: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()
    # Files that may hold secrets, and programs that print such files.
    secrets: tuple[str, ...] = ()
    # Folders outside the logs, in which it could read any file.
    searches: tuple[str, ...] = ()
    # Programs whose rule says that they are of high risk.
    risky: tuple[str, ...] = ()
    repairs: tuple[str, ...] = ()

    @property
    def only_reads(self) -> bool:
        """Whether one approval for reads covers it. A person decides everything else."""
        return self == Effects()
