"""A person's sessions. They are read from Django's own table, so none can be missing from the list."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.models import Session
from django.http import HttpRequest
from django.utils import timezone

from ailab.core.audit import Event, audit, audited
from ailab.core.models import User
from ailab.core.text.cleaning import digest, storable

_DEVICE = "device"


@dataclass(frozen=True)
class Login:
    key: str
    # These are unknown for one that an earlier release began.
    address: str = ""
    browser: str = ""
    time: float = 0

    @property
    def name(self) -> str:
        """For a page, which must not hold the key."""
        return digest(self.key)

    @property
    def began_at(self) -> datetime | None:
        return datetime.fromtimestamp(self.time, UTC) if self.time else None


def note_device(request: HttpRequest, **kwargs: Any) -> None:
    request.session[_DEVICE] = {
        "address": request.META.get("REMOTE_ADDR", ""),
        "browser": storable(request.headers.get("User-Agent", ""))[:200],
        "time": timezone.now().timestamp(),
    }


def sessions_of(user: User) -> list[Login]:
    """The newest first."""
    stored = {each.pk: each.get_decoded() for each in Session.objects.filter(expire_date__gt=timezone.now())}
    own = [
        Login(key, **data.get(_DEVICE, {}))
        for key, data in stored.items()
        if data.get(SESSION_KEY) == str(user.pk)
    ]
    return sorted(own, key=lambda login: -login.time)


@audited()
def end_sessions(user: User, names: Collection[str], *, actor: User | str) -> None:
    if keys := [each.key for each in sessions_of(user) if each.name in names]:
        Session.objects.filter(pk__in=keys).delete()
        audit(Event.SESSIONS_ENDED, actor=actor, name=user.username, count=len(keys))
