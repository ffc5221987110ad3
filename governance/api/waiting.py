"""Lets any number of requests wait for proposals to end, for the price of one query at a time."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from django.db import DatabaseError

from ailab.core.storage.database import in_thread
from governance.models import UNFINISHED, Proposal, Status
from governance.queries import LONGEST_PAUSE

_SHORTEST_PAUSE = 0.005


@dataclass(eq=False)
class _Waiter:
    proposal: Proposal
    began: float = field(default_factory=time.monotonic)
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def pause(self, now: float) -> float:
        """Most commands end within moments of their approval. A person takes longer."""
        if self.proposal.status == Status.PENDING:
            return LONGEST_PAUSE
        return min(max((now - self.began) / 20, _SHORTEST_PAUSE), LONGEST_PAUSE)


def _unfinished(ids: list[str]) -> set[str]:
    waiting = Proposal.objects.in_status(*UNFINISHED).order_by().values_list("pk", flat=True)
    return set(waiting.filter(pk__in=ids) if len(ids) < 20 else waiting)


class _Room:
    def __init__(self) -> None:
        self.waiters: set[_Waiter] = set()
        self.hurry = asyncio.Event()
        self.polling: asyncio.Task[None] | None = None

    async def poll(self) -> None:
        looked_at_all = time.monotonic()
        while self.waiters:
            now = time.monotonic()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.hurry.wait(), min(each.pause(now) for each in self.waiters))
            self.hurry.clear()
            now, due = time.monotonic(), list(self.waiters)
            if now - looked_at_all < LONGEST_PAUSE:
                due = [each for each in due if each.pause(now) < LONGEST_PAUSE]
            else:
                looked_at_all = now
            with suppress(DatabaseError):  # If it lasts, each request reports it when its time is up.
                unfinished = await in_thread(_unfinished, [each.proposal.pk for each in due])
                for each in (each for each in due if each.proposal.pk not in unfinished):
                    self.waiters.discard(each)
                    each.ended.set()


_rooms: WeakKeyDictionary[asyncio.AbstractEventLoop, _Room] = WeakKeyDictionary()


async def until_ended(proposal: Proposal, seconds: float) -> None:
    room, waiter = _rooms.setdefault(asyncio.get_running_loop(), _Room()), _Waiter(proposal)
    room.waiters.add(waiter)
    if room.polling is None or room.polling.done():
        room.polling = asyncio.create_task(room.poll())
    elif proposal.status != Status.PENDING:
        room.hurry.set()
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(waiter.ended.wait(), seconds)
    finally:
        room.waiters.discard(waiter)
