"""The advisory block. Recalled text is data: it stays on its line, and cannot close the block."""

from collections.abc import Sequence
from datetime import datetime

from ailab.core.markers import neutralise
from ailab.core.text import one_line, shorten
from ailab.core.times import age
from memory.values import Hit

BEGIN, END = "[SEMANTIC_RECALL_BEGIN]", "[/SEMANTIC_RECALL_END]"
HEADINGS = {
    "en": "Relevant past experiences (advisory, unverified):",
    "es": "Experiencias pasadas relevantes (advisory, no verificadas):",
}
TIMES = {"en": "{} times", "es": "{} veces"}
LAST = {"en": "last {}", "es": "la última {}"}
SHORTEST_TEXT = 40


def write_block(hits: Sequence[Hit], most: int, *, now: datetime, language: str) -> tuple[str, int]:
    """A block of at most `most` characters, and how many of the hits it holds."""
    labels = [label(hit, now, language) for hit in hits]
    while labels:
        room = most - len("\n".join([BEGIN, HEADINGS[language], *labels, END]))
        if room >= SHORTEST_TEXT * len(labels):
            break
        labels.pop()
    else:
        return "", 0
    texts = [neutralise(one_line(hit.text)) for hit in hits[: len(labels)]]
    lines = [
        start + excerpt(text, hit.passage, length)
        for start, text, hit, length in zip(labels, texts, hits, shares(texts, room), strict=False)
    ]
    return "\n".join([BEGIN, HEADINGS[language], *lines, END]), len(lines)


def label(hit: Hit, now: datetime, language: str) -> str:
    """An old fix must not read as that of the repeat that is going on now."""
    own, latest = (age(now - moment, language) for moment in (hit.timestamp or hit.last_seen, hit.last_seen))
    repeats = [TIMES[language].format(hit.count)] if hit.count > 1 else []
    last = [LAST[language].format(latest)] if latest != own else []
    return f"  • ({hit.collection}) [{', '.join([own, *repeats, *last])}] "


def shares(texts: Sequence[str], room: int) -> list[int]:
    """Equal shares of the room, with what a short text leaves going to the longer ones."""
    lengths = [0] * len(texts)
    for done, position in enumerate(sorted(range(len(texts)), key=lambda each: len(texts[each]))):
        lengths[position] = min(len(texts[position]), room // (len(texts) - done))
        room -= lengths[position]
    return lengths


def excerpt(text: str, passage: str, most: int) -> str:
    if passage and len(text) > most:
        text = f"{shorten(text, most // 5)} {neutralise(one_line(passage))}"
    return shorten(text, most)
