"""From what was examined to a finding: a rule's cause, the earlier incident that it is like, and one repair."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from ailab.assistant.diagnosis.examining import Examination
from ailab.assistant.diagnosis.rules import Line, Match
from ailab.assistant.models import Diagnosis
from ailab.core.nodes import clock_lead
from ailab.core.text.cleaning import digest
from governance.models import Outcome
from governance.repairs import catalogue
from governance.repairs.catalogue import Offer
from incidents.evidence.lines import pattern_of
from incidents.fixes.memories import forgotten_among
from incidents.fixes.similar import MOST_COMPARED, Comparison, compare
from incidents.models import Incident
from incidents.queries import open_incidents
from incidents.reports import EventType

LANGUAGES = ("en", "es")
MOST_QUOTES = 6
NODE_DOWN = "node-down"
_STARTS = ("start", "restart", "reload")


@dataclass(frozen=True)
class Finding:
    by: str = ""
    # By language.
    cause: dict[str, str] = field(default_factory=dict)
    quotes: Sequence[Line] = ()
    rule: str = ""
    signature: str = ""
    is_vague: bool = False
    root: str = ""
    like: Incident | None = None
    # The first of them that can be proposed is the repair.
    offers: Sequence[Offer] = ()

    @property
    def fields(self) -> dict[str, Any]:
        """As a Diagnosis stores it."""
        stored = {name: value for name, value in vars(self).items() if name != "offers"}
        return stored | {"quotes": [asdict(line) for line in self.quotes[:MOST_QUOTES]]}


def conclude(incident: Incident, chain: Sequence[Examination]) -> Finding:
    finding = _of_its_node(incident) or _by_rules(incident, chain)
    if not chain[0].is_healthy:
        finding = _with_memory(incident, chain, finding)
    return replace(finding, offers=untried(incident, finding.offers))


def untried(incident: Incident, offers: Sequence[Offer]) -> list[Offer]:
    """Where a start has not helped, a restart will not either."""
    failed = {each["command"] for each in incident.repairs.values() if each["outcome"] != Outcome.FIXED}
    if any(offer.command in failed and offer.verb in _STARTS for offer in offers):
        return [offer for offer in offers if offer.verb not in _STARTS and offer.command not in failed]
    return [offer for offer in offers if offer.command not in failed]


def machines_down() -> QuerySet[Incident]:
    return open_incidents().filter(event_type__in=[EventType.NODE_FAILURE, EventType.NODE_OFFLINE])


def _of_its_node(incident: Incident) -> Finding | None:
    if not incident.node or (down := machines_down().filter(node=incident.node).first()) is None:
        return None
    cause = {}
    for language in LANGUAGES:
        with translation.override(language):
            cause[language] = (
                _("%s does not answer: the machine, its network or the program that reports for it is down.")
                % incident.node
            )
    quotes = [Line(down.message)] if down.message else []
    return Finding(Diagnosis.By.RULES, cause, quotes, NODE_DOWN, root=f"{incident.node}: machine")


def _by_rules(incident: Incident, chain: Sequence[Examination]) -> Finding:
    """What a dependency's own examination found is told after the cause, and it has the repair."""
    matched = [(each, each.match) for each in chain if each.match]
    if not matched:
        return Finding()
    (first, match), (last, deepest) = matched[0], matched[-1]
    cause = {language: _sentence(first, match, language) for language in LANGUAGES}
    for examination, further in matched[1:]:
        for language in LANGUAGES:
            cause[language] += f" {examination.subject.service}: {_sentence(examination, further, language)}"
    blamed = chain[-1].subject
    shared = deepest.rule.shared.format_map(deepest.values) if last is chain[-1] else ""
    return Finding(
        by=Diagnosis.By.RULES,
        cause=cause,
        quotes=[line for _examination, each in matched for line in each.quotes],
        rule=match.rule.name,
        signature="" if deepest.rule.vague else digest(repr([_essence(*each) for each in matched])),
        is_vague=match.rule.vague,
        root=f"{blamed.node or incident.node}: {shared or blamed.service}"[:300],
        offers=list(_offers(last, deepest)),
    )


def _sentence(examination: Examination, match: Match, language: str) -> str:
    values = dict(match.values)
    if change := examination.subject.changes.get(values.get("file", "")):
        moment = timezone.localtime(
            datetime.fromtimestamp(change["changed_at"], UTC) - clock_lead(examination.subject.node)
        )
        is_today = moment.date() == timezone.localdate()
        values["time"] = f"{moment:%H:%M}" if is_today else f"{moment:%H:%M (%Y-%m-%d)}"
    return str(getattr(match.rule, language)).format_map({"time": "?"} | values)


def _essence(examination: Examination, match: Match) -> object:
    """The same each time that this very fault comes back."""
    logged = [pattern_of(line.text) for line in match.signs if line in examination.lines["log"]]
    return match.rule.name, sorted(match.values.items()), logged


def _offers(examination: Examination, match: Match) -> Iterator[Offer]:
    subject = examination.subject
    for verb in match.rule.repairs if subject.node else ():
        yield from catalogue.offers_to(verb, subject.node, subject.service, match.values.get("file", ""))


def _with_memory(incident: Incident, chain: Sequence[Examination], finding: Finding) -> Finding:
    compared = compare(incident)
    past = _with_the_signature(incident, finding, compared) or _with_the_lines(finding, compared)
    if past is None:
        return finding
    finding = replace(
        finding, by=Diagnosis.By.MEMORY, like=past, offers=[*_proven(past, chain, finding), *finding.offers]
    )
    if finding.cause and not finding.is_vague:
        return finding
    cause = {}
    for language in LANGUAGES:
        with translation.override(language):
            cause[language] = _("Its log shows the same cause as an earlier incident.")
    shown = next(each.line for each in compared.same if each.past == past and each.line)
    quotes = {shown.text: Line(shown.text, shown.proposal)} | {line.text: line for line in finding.quotes}
    return replace(finding, cause=cause, quotes=list(quotes.values()), is_vague=False)


def _with_the_signature(incident: Incident, finding: Finding, compared: Comparison) -> Incident | None:
    """A killed process logs nothing to match on, so the rules' own result is compared first."""
    if not finding.signature:
        return None
    alike = Diagnosis.objects.filter(signature=finding.signature).values("incident")
    earlier = Incident.objects.filter(
        pk__in=alike, service=incident.service, opened_at__lt=incident.opened_at
    )
    denied = {each.past.fix_key for each in compared.similar if each.helpful is False}
    fixed = [past for past in earlier[:MOST_COMPARED] if past.fix and past.fix_key not in denied]
    forgotten = forgotten_among(fixed)
    return next((past for past in fixed if past.pk not in forgotten), None)


def _with_the_lines(finding: Finding, compared: Comparison) -> Incident | None:
    """Like lines do not count where the rules found another cause then."""
    own = "" if finding.is_vague else finding.signature
    known = Diagnosis.objects.filter(incident__in=[each.past for each in compared.same], is_vague=False)
    signatures = dict(known.exclude(signature="").values_list("incident", "signature"))
    for each in compared.same:
        theirs = signatures.get(each.past.pk, "")
        if each.helpful or (each.is_same_line and theirs in ("", own)) or not (own or theirs):
            return each.past
    return None


def _proven(past: Incident, chain: Sequence[Examination], finding: Finding) -> list[Offer]:
    subject, match = chain[0].subject, chain[0].match
    if past.fixed_by is None or not subject.node:
        return []
    offers = catalogue.offers_on(subject.node, subject.service)
    same = [offer for offer in offers if offer.command == past.fixed_by["command"]]
    # The rule knows which file is at fault. And a restart that came after the real fix earned its record by luck.
    useless = {"restore"} if finding.offers else set()
    useless.update(_STARTS if match and match.rule.outside else ())
    return [offer for offer in same if offer.verb not in useless]
