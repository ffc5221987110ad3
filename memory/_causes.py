"""Tells one fault from another. docs/memory.md explains the method.

The usual score tells a technical question from an everyday one, so to it all of a service's outages look alike.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from memory.embedders import Vectors
from memory.scoring import closeness, samples

# In standard deviations above the likeness of a question and the log line of an unrelated fault. These were
# chosen on benchmarks/fixes.toml. Lines of one program resemble each other more than a question and a line do.
OF_A_NAMED_SERVICE, OF_ANY_SERVICE, OF_TWO_LINES = 2.5, 4.0, 4.5
KEYWORDS_WORTH = 4.0
SPREAD = 2.0
VAGUE_AT = 1.0
NEAREST = 2


@dataclass(frozen=True)
class Scale:
    faults: Vectors
    vague: Vectors
    mean: float = 0
    deviation: float = 1

    @classmethod
    def fit(cls, vectors: Vectors) -> Self:
        _, questions, memories, log, vague = samples().split(vectors)
        faults = np.concatenate([questions, memories, log])
        unrelated = cls(faults, vague).likeness(questions, log)
        return cls(faults, vague, float(unrelated.mean()), max(float(unrelated.std()), 1e-6))

    def likeness(self, asked: Vectors, clues: Vectors) -> Vectors:
        """The cosine, lowered for a clue that resembles any fault."""
        margin = asked @ clues.T - closeness(clues, self.faults) / 2
        return np.asarray((margin - self.mean) / self.deviation, np.float32)

    def are_vague(self, vectors: Vectors) -> list[bool]:
        """Whether each says only that something fails, as "is down again" and "Connection refused" do."""
        vague, specific = (
            np.sort(vectors @ each.T)[:, -NEAREST:].mean(axis=1) for each in (self.vague, self.faults)
        )
        return list((vague - specific) / self.deviation > VAGUE_AT)


def evidence(likeness: float, rarities: Mapping[int, float], held: Collection[int]) -> float:
    shared = sum(rarity for term, rarity in rarities.items() if term in held)
    return likeness + KEYWORDS_WORTH * shared / (sum(rarities.values()) + 1)


def score(found: float, needed: float) -> float:
    return (1 + math.tanh((found - needed) / SPREAD / 2)) / 2
