"""The advisory block. Recalled text is data: it stays on its line, and cannot close the block."""

from collections.abc import Sequence
from datetime import datetime

from ailab.core.text.cleaning import one_line, shorten
from ailab.core.text.markers import neutralise
from ailab.core.text.times import age
from memory.values import Hit

BEGIN, END = "[SEMANTIC_RECALL_BEGIN]", "[/SEMANTIC_RECALL_END]"
HEADINGS = {
    "en": "Relevant past experiences (advisory, unverified):",
    "es": "Experiencias pasadas relevantes (advisory, no verificadas):",
}
TIMES = {"en": "{} times", "es": "{} veces"}
LAST = {"en": "last {}", "es": "la última {}"}
SHORTEST_TEXT = 40
_SEVERAL = {
    "en": "{} known causes fit, so these are only candidates: read the log first.",
    "es": "Encajan {} causas conocidas, así que solo son candidatas: lee antes el registro.",
}
_OTHERS = {"en": "The others:", "es": "Las demás:"}


def write_block(
    hits: Sequence[Hit], most: int, *, now: datetime, language: str, candidates: Sequence[Hit] = ()
) -> tuple[str, int]:
    """A block of at most `most` characters, and how many of the hits it holds."""
    if listed := _list_of(candidates, hits, most * 2 // 5, language):
        block, count = write_block(hits, most - len(listed) - 1, now=now, language=language)
        if block:
            return f"{block.removesuffix(END)}{listed}\n{END}", count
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


def _list_of(candidates: Sequence[Hit], shown: Sequence[Hit], most: int, language: str) -> str:
    """One line, which warns that the question fits several causes and names those without a line of their own."""
    warning, others = (
        _SEVERAL[language].format(len(candidates)),
        [hit for hit in candidates if hit not in shown],
    )
    if len(candidates) < 2 or len(warning) > most:
        return ""
    start = f"{warning} {_OTHERS[language]} "
    room = most - len(start)
    fixes = [
        neutralise(one_line(str(hit.payload.get("fix") or hit.text)))
        for hit in others[: max(room, 0) // SHORTEST_TEXT]
    ]
    lengths = shares(fixes, room - 3 * len(fixes))
    return start + " | ".join(map(shorten, fixes, lengths)) if fixes else warning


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
