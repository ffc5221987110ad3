"""Works out the one directory that each stage of a line runs in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ailab.core.text.phrases import Phrase
from machine.policy.plan import Link
from machine.policy.roots import resolve
from machine.policy.verdict import Refusal

# Each is another directory to judge a stage in.
MOST_MISSING = 3


@dataclass(frozen=True)
class Course:
    """One way in which the line may have gone so far."""

    directory: str
    # The same directory as `cd` reached it, links included: bash's $PWD.
    spelling: str
    succeeded: bool = True
    # False if it takes a `cd` to end otherwise than it would now.
    expected: bool = True


class Directories:
    def __init__(self, start: str) -> None:
        self.courses = {Course(start, start)}
        self.running: set[Course] = set()
        self.missing: set[str] = set()

    def begin(self, link: Link, subject: str) -> str:
        """Move on to the next pipeline, and return its directory."""
        self.running = {course for course in self.courses if link.runs_after(course.succeeded)}
        self.courses -= self.running
        if len(directories := {course.directory for course in self.likeliest}) > 1:
            cause = Phrase(
                "runs whether or not an earlier `cd` is skipped, so its directory cannot be frozen"
            )
            raise Refusal(subject, cause, "Put the `cd` first, use full paths, or send two proposals.")
        return directories.pop()

    @property
    def likeliest(self) -> set[Course]:
        return {course for course in self.running if course.expected} or self.running

    @property
    def intended(self) -> set[str]:
        """Missing directories that this pipeline was meant for, although it will run elsewhere."""
        return self.missing & {course.directory for course in self.running}

    @property
    def is_certain(self) -> bool:
        """Whether this pipeline runs however the earlier ones end."""
        return not any(course.expected for course in self.courses)

    def end(self) -> None:
        for course in self.running:
            self.courses |= {replace(course, succeeded=outcome) for outcome in (True, False)}

    def settle(self) -> str:
        """This pipeline's directory. If it was refused for having several, go on with one of them."""
        directory = min(course.directory for course in self.likeliest)
        self.running -= {course for course in self.likeliest if course.directory != directory}
        return directory

    @contextmanager
    def in_block(self, *, isolated: bool) -> Iterator[None]:
        """The pipeline is a block. If `isolated`, a `cd` in it does not outlast it."""
        waiting, running = self.courses, self.running
        self.courses = set(running)
        yield
        self.courses, self.running = waiting, running if isolated else self.courses
        self.end()
        self.running = running

    def take_failed(self) -> set[Course]:
        """After a condition: go on with the courses in which it succeeded, and return the others."""
        failed = {course for course in self.courses if not course.succeeded}
        self.courses -= failed
        return failed

    def destination(self, operand: str) -> str:
        """Where `cd` leads, spelled as bash would spell it."""
        spellings = {follow(operand, course) for course in self.likeliest}
        if len(spellings) > 1:
            cause = Phrase("depends on whether an earlier `cd` is skipped, so its directory cannot be frozen")
            raise Refusal(f"cd {operand}", cause, "Use full paths, or send two proposals.")
        return spellings.pop()

    def end_cd(self, target: str, spelling: str, *, negated: bool = False) -> None:
        if not (exists := os.path.isdir(target)):
            self.missing.add(target)
        if len(self.missing) > MOST_MISSING:
            cause = Phrase("makes more than {} directories that do not exist", MOST_MISSING)
            raise Refusal(f"cd {target}", cause, "Look for the directory first, with `ls` or `find`.")
        for course in self.running:
            self.courses.add(Course(target, spelling, not negated, course.expected and exists))
            self.courses.add(replace(course, succeeded=negated, expected=course.expected and not exists))


def follow(operand: str, course: Course) -> str:
    """Bash takes `..` by the letter, and through links only if that leads nowhere."""
    lettered, physical = os.path.normpath(Path(course.spelling, operand)), Path(course.directory, operand)
    reached, descended = course.spelling, False
    for part in Path(operand).parts:
        if part == ".." and descended and not os.path.isdir(reached):
            raise Refusal(f"cd {operand}", "goes through a directory that does not exist", "Leave `..` out.")
        descended = part != ".."
        reached = os.path.normpath(os.path.join(reached, part))
    if not os.path.isdir(lettered) and os.path.isdir(physical):
        return resolve(operand, course.directory)
    return lettered
