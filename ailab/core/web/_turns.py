"""Shares the request threads among callers, so that one caller's burst cannot keep an approver waiting."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar
from weakref import WeakValueDictionary

from django.db import close_old_connections

from ailab.core.asgi import Message, header
from ailab.core.storage import require_answering

Value = TypeVar("Value")

THREADS, FOR_ONE_CALLER = 24, 4
# Seconds, after which a request may be stuck on a frozen database.
SUSPICIOUS = 2

_threads = ThreadPoolExecutor(THREADS, "request")
_callers: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()


async def in_turn(scope: Message, work: Callable[[], Value]) -> Value:
    """Run `work` on a request thread, once its caller has a turn."""
    working = asyncio.ensure_future(
        _take_turn(header(scope, "authorization") or header(scope, "cookie"), work)
    )
    try:
        while not (await asyncio.wait([working], timeout=SUSPICIOUS))[0]:
            await require_answering()
        return working.result()
    finally:
        working.cancel()


async def _take_turn(caller: str, work: Callable[[], Value]) -> Value:
    def run() -> Value:
        try:
            return work()
        finally:
            close_old_connections()

    async with _callers.setdefault(caller, asyncio.Semaphore(FOR_ONE_CALLER)):
        return await asyncio.get_running_loop().run_in_executor(_threads, copy_context().run, run)
