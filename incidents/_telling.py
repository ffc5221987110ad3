"""Which lines of an incident's evidence tell its cause from the service's other ones. Plain Python."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from incidents._lines import Alarm

MOST_TELLING = 6


@dataclass(frozen=True)
class Story:
    """One incident: how alarming each pattern in its evidence is, in their order, and what fixed it."""

    alarms: Mapping[str, int]
    fix: str

    @cached_property
    def failures(self) -> frozenset[str]:
        return frozenset(pattern for pattern, alarm in self.alarms.items() if alarm == Alarm.FAILURE)

    def differs_from(self, other: "Story") -> bool:
        """One cause may get two notes, so each must also have a failure of its own."""
        has_other_fix = bool(self.fix and other.fix) and self.fix != other.fix
        return has_other_fix and bool(self.failures - other.failures and other.failures - self.failures)


def ordinary_in(stories: Sequence[Story]) -> set[str]:
    """The patterns that came with more than one cause. For a failure, that takes better proof."""
    company = defaultdict[str, set[frozenset[str]]](set)
    for story in stories:
        for pattern in story.alarms.keys() - story.failures:
            company[pattern].add(story.failures)
    shared = (
        one.failures & other.failures for one, other in combinations(stories, 2) if one.differs_from(other)
    )
    return {pattern for pattern, seen_with in company.items() if len(seen_with) > 1}.union(*shared)


def telling_in(story: Story, ordinary: Collection[str]) -> list[str]:
    """Its failures that are not ordinary, or without any, its other such lines."""
    unusual = [pattern for pattern in story.alarms if pattern not in ordinary]
    failures = [pattern for pattern in unusual if pattern in story.failures]
    if len(failures) > MOST_TELLING:
        return failures[: MOST_TELLING // 2] + failures[-MOST_TELLING // 2 :]
    return failures or sorted(unusual, key=lambda pattern: -story.alarms[pattern])[:MOST_TELLING]
