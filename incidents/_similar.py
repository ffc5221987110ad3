"""The earlier fixes of an incident's service, the likeliest first, and whether the evidence shows the same cause."""

from collections import defaultdict
from dataclasses import dataclass, replace

from ailab.core.models import User
from incidents._evidence import Line, subject_of, telling_lines
from incidents.memories import forgotten_among, key_of, symptom
from incidents.models import Incident
from memory._feedback import feedback_on, give_feedback, moved
from memory.quality import RELEVANT
from memory.queries import resembling, search
from memory.values import LONGEST_QUERY, Collection, Resemblance

MOST_COMPARED, MOST_SHOWN = 200, 6
# Its log had the very line, which needs no embedder.
_SAME_LINE = 0.9


@dataclass(frozen=True)
class Similar:
    past: Incident
    score: float = 0
    # The incidents that this fix has ended.
    times: int = 1
    # This incident's line that shows the same cause, and whether the earlier one had that very line.
    line: Line | None = None
    is_same_line: bool = False
    # What a person said of it for this incident.
    helpful: bool | None = None

    @property
    def same_cause(self) -> bool:
        return self.line is not None

    @property
    def key(self) -> str:
        return key_of(self.past)


@dataclass(frozen=True)
class Comparison:
    telling: list[Line]
    similar: list[Similar]

    @property
    def fixes(self) -> list[Similar]:
        return [each for each in self.similar if each.past.fix]

    @property
    def same(self) -> list[Similar]:
        return [each for each in self.similar if each.same_cause]

    @property
    def looks_new(self) -> bool:
        """Without telling lines, nothing can be said either way."""
        return bool(self.telling) and not self.same

    @property
    def proven_commands(self) -> set[str]:
        return {each.past.fixed_by["command"] for each in self.same if each.past.fixed_by}


def compare(incident: Incident) -> Comparison:
    earlier = Incident.objects.filter(service=incident.service, opened_at__lte=incident.opened_at)
    earlier = (earlier if incident.service else earlier.filter(node=incident.node)).exclude(pk=incident.pk)
    fixed = [each for each in earlier.exclude(note="", repairs={})[:MOST_COMPARED] if each.fix]
    forgotten, repeats = forgotten_among(fixed), defaultdict[str, list[Incident]](list)
    for past in (each for each in fixed if each.pk not in forgotten):
        repeats[past.fix_key].append(past)

    lines = telling_lines(subject_of(incident.node, incident.service), [incident])
    telling, said = lines.get(incident.pk, []), feedback_on(key_of(incident))
    fits = _fits(incident, telling) if repeats else {}

    def judged(past: Incident) -> Similar:
        fit = fits.get(key_of(past), Resemblance(0, 0, None))
        score, own = fit.score, said.get(key_of(past))
        patterns = {line.pattern for line in lines.get(past.pk, ())}
        if same := next((line for line in telling if line.pattern in patterns), None):
            score = max(score, moved(_SAME_LINE, fit.helpful, is_candidate=False))
        score = moved(score, own, is_candidate=False) - (own is False)
        line = same or telling[fit.line] if telling and score >= RELEVANT else None
        return Similar(past, score, line=line, is_same_line=bool(line and same), helpful=own)

    best = [
        replace(max(map(judged, same), key=lambda each: each.score), times=len(same))
        for same in repeats.values()
    ]
    best.sort(key=lambda each: -each.score)
    unexplained = [each for each in earlier.filter(node=incident.node, note="")[:MOST_SHOWN] if not each.fix]
    return Comparison(telling, [*best, *map(Similar, unexplained)][:MOST_SHOWN])


def _question(incident: Incident) -> str:
    return f"{symptom(incident)} {incident.message}"[:LONGEST_QUERY]


def _fits(incident: Incident, telling: list[Line]) -> dict[str, Resemblance]:
    if telling:
        return dict(resembling([line.essence for line in telling], incident.service))
    hits = search(_question(incident), [Collection.INCIDENTS], 4 * MOST_SHOWN, service=incident.service).hits
    return {hit.key: Resemblance(hit.score, 0, hit.helpful) for hit in hits}


def judge(incident: Incident, key: str, helpful: bool | None, *, actor: User) -> None:
    """Say whether an earlier fix was the one for this incident. None takes that back."""
    telling = telling_lines(subject_of(incident.node, incident.service), [incident]).get(incident.pk)
    asked = [line.essence for line in telling] if telling else [_question(incident)]
    give_feedback(key, asked, helpful, subject=key_of(incident), actor=actor)
