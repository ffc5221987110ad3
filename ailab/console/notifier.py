"""Sends what the outbox holds."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone

from ailab.assistant.models import Triage
from ailab.console.models import Notification
from ailab.console.notices import Notice, notice_for, summary_of
from ailab.core.errors import Misconfigured
from ailab.core.text import digest

logger = logging.getLogger(__name__)

# More than this many at once, or in a minute, are a storm, and go as one summary.
AT_ONCE, IN_A_MINUTE = 3, 6
LONGEST_BACKOFF = 300
GIVE_UP_AFTER = timedelta(hours=24)
WAIT_FOR_TRIAGE = timedelta(seconds=20)

sent_at: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=IN_A_MINUTE))


def describe(url: str) -> str:
    """The rest of an Apprise URL is usually a secret."""
    return f"URL {settings.AILAB.notify.urls.index(url) + 1} ({url.partition('://')[0][:20]})"


def service_at(url: str) -> Any:
    import apprise  # It loads a hundred plugins, so only when there is something to send.

    service = apprise.Apprise()
    if not service.add(url):
        raise Misconfigured(f"AILAB_NOTIFY_URLS: {describe(url)} is not an Apprise URL. See docs/console.md.")
    return service


def send(url: str, notice: Notice) -> bool:
    return bool(
        service_at(url).notify(notice.body, title=notice.title, notify_type=notice.level, body_format="text")
    )


def deliver_due() -> None:
    now, urls = timezone.now(), settings.AILAB.notify.urls
    if not (due := list(Notification.objects.filter(due_at__lte=now).order_by("pk")[:500])):
        return
    due = [*openings_behind(due), *due]
    triaging = Triage.objects.filter(finished_at=None, created_at__gt=now - WAIT_FOR_TRIAGE)
    held = {str(incident) for incident in triaging.values_list("incident", flat=True)}
    rows = [row for row in due if row.kind == Notification.Kind.PROPOSAL or row.subject not in held]
    free = [url for url in urls if not is_stormy(url)]
    if urls and not free:
        return
    notices = {row: notice for row in (rows if urls else []) if (notice := notice_for(row))}
    for url in free:
        deliver(
            url, [(row, notice) for row, notice in notices.items() if digest(url) not in row.delivered_to]
        )
    for row in rows:
        row.attempts += 1
        finished = row not in notices or all(digest(url) in row.delivered_to for url in urls)
        backoff = timedelta(seconds=min(2 ** min(row.attempts, 10), LONGEST_BACKOFF))
        row.due_at = None if finished or now - row.created_at > GIVE_UP_AFTER else timezone.now() + backoff
    Notification.objects.bulk_update(rows, ["attempts", "due_at"])


def openings_behind(due: Sequence[Notification]) -> list[Notification]:
    """An opening that waits for a retry goes ahead of its recovery, or the last word would be "down"."""
    recovered = [row.subject for row in due if row.kind == Notification.Kind.RECOVERED]
    waiting = Notification.objects.filter(
        kind=Notification.Kind.OPENED, subject__in=recovered, due_at__isnull=False
    )
    return [row for row in waiting.order_by("pk") if row not in due]


def is_stormy(url: str) -> bool:
    recent = sent_at[url]
    return len(recent) == IN_A_MINUTE and time.monotonic() - recent[0] < 60


def deliver(url: str, waiting: Sequence[tuple[Notification, Notice]]) -> None:
    for batch in [waiting] if len(waiting) > AT_ONCE else [[each] for each in waiting]:
        rows, notices = [row for row, _ in batch], [notice for _, notice in batch]
        try:
            if not send(url, summary_of(notices) if len(batch) > 1 else notices[0]):
                raise Misconfigured(
                    f"{describe(url)} did not take a notification, which will be tried again."
                )
        except Misconfigured as error:
            if not rows[0].attempts:
                logger.warning("%s", error)
            return
        sent_at[url].append(time.monotonic())
        for row in rows:
            row.delivered_to.append(digest(url))
        Notification.objects.bulk_update(rows, ["delivered_to"])
