"""Works out the one directory that each stage of a line runs in."""

from dataclasses import dataclass

from governance.policy.plan import Link
from governance.policy.verdict import Refusal


@dataclass(frozen=True)
class Course:
    """One way in which the line may have gone so far."""

    directory: str
    succeeded: bool = True
    # False if it takes a `cd` to end otherwise than it would now.
    expected: bool = True


class Directories:
    def __init__(self, start: str) -> None:
        self.courses = {Course(start)}
        self.running: set[Course] = set()
        self.missing: set[str] = set()

    def begin(self, link: Link, subject: str) -> str:
        """Move on to the next pipeline, and return its directory."""
        self.running = {course for course in self.courses if link.runs_after(course.succeeded)}
        self.courses -= self.running
        likeliest = [course for course in self.running if course.expected] or self.running
        if len(directories := {course.directory for course in likeliest}) > 1:
            cause = "runs whether or not an earlier `cd` is skipped, so its directory cannot be frozen"
            raise Refusal(subject, cause, "Put the `cd` first, use full paths, or send two proposals.")
        return directories.pop()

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
            self.courses |= {Course(course.directory, outcome, course.expected) for outcome in (True, False)}

    def end_cd(self, target: str, *, exists: bool) -> None:
        if not exists:
            self.missing.add(target)
        for course in self.running:
            self.courses.add(Course(target, True, course.expected and exists))
            self.courses.add(Course(course.directory, False, course.expected and not exists))
