"""The vector index. It is derived from the rows, so a damaged one is rebuilt and never repaired."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

DENSE, SPARSE, TAGS = "meaning", "keywords", "tags"


@dataclass(frozen=True)
class Point:
    id: int
    vector: list[float]
    keywords: Mapping[int, float]
    tags: Sequence[str]


class Index(ABC):
    @abstractmethod
    def open(self, generation: str) -> bool:
        """Open that generation, and say whether it is there and whole."""

    @abstractmethod
    def create(self, generation: str, dimension: int) -> None:
        """Start an empty generation, and drop the ones before it."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def change(self, put: Sequence[Point], delete: Sequence[int]) -> None:
        """Durable once it returns."""

    @abstractmethod
    def candidates(
        self, vector: list[float], keywords: Mapping[int, float], tags: Sequence[str], limit: int
    ) -> set[int]:
        """Among points with all the tags, the `limit` nearest by meaning and the `limit` best by keywords."""

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def maintain(self) -> None:
        """Called whenever the indexer has nothing to do."""

    @abstractmethod
    def close(self) -> None: ...
