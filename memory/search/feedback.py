"""What people say of a suggested memory, and how that moves it for like questions."""

from collections.abc import Sequence

from django.db.models import Case, When
from django.utils import timezone

from ailab.core.audit import SYSTEM, Event, audit, audited
from ailab.core.errors import NotFound
from ailab.core.models import User
from ailab.core.permissions import Permission
from ailab.core.roles import require
from ailab.core.text.cleaning import digest, one_line, storable
from ailab.core.text.redaction import redact
from memory.models import Feedback, Memory
from memory.text.words import tokens
from memory.values import Collection

# A memory's latest, which are all that is kept.
MOST_KEPT = 20
CONFIRMED, DENIED, DOUBTED = 0.95, 0.3, 0.6


def subject_of(query: str) -> str:
    return digest(" ".join(tokens(query)))


def memory_with(key: str) -> Memory:
    """Writers may share a key. AI-LAB's own comes first, and then the newest."""
    own_first = Case(When(writer=SYSTEM, then=0), default=1)
    holders = Memory.objects.kept().filter(collection__in=Collection, key=key)
    if (memory := holders.order_by(own_first, "-timestamp").first()) is None:
        raise NotFound(f"There is no memory with the key {key[:100]!r}. Use the `key` of a search's hit.")
    return memory


@audited()
def give_feedback(
    key: str, lines: Sequence[str], helpful: bool | None, *, subject: str = "", actor: User
) -> None:
    """None takes it back. It counts for all the memory's copies."""
    require(actor, Permission.RESOLVE)
    memory, query = memory_with(key), "\n".join(one_line(redact(storable(line))) for line in lines)
    subject = subject or subject_of(" ".join(lines))
    earlier = Feedback.objects.filter(memory__gist=memory.gist_id, subject=subject)
    if (before := earlier.values_list("helpful", flat=True).first()) == helpful:
        return
    earlier.delete()
    if helpful is not None:
        about = {"query": query, "helpful": helpful, "given_by": actor.username, "given_at": timezone.now()}
        memory.feedback.create(subject=subject, **about)
        Feedback.objects.filter(
            pk__in=list(memory.feedback.order_by("-pk").values_list("pk", flat=True)[MOST_KEPT:])
        ).delete()
    values = {"helpful": {"old": before, "new": helpful}}
    audit(Event.MEMORY_FEEDBACK, actor=actor, key=key, subject=subject, values=values)


def feedback_on(subject: str) -> dict[str, bool]:
    """By the key of each copy."""
    return dict(Feedback.objects.filter(subject=subject).values_list("memory__gist__copies__key", "helpful"))


def moved(score: float, helpful: bool | None, *, is_candidate: bool) -> float:
    """That a cause was not the one last time does not rule it out for a vague question."""
    if helpful is None:
        return score
    if helpful:
        return CONFIRMED + (1 - CONFIRMED) * score
    return min(score, DOUBTED) if is_candidate else score * DENIED
