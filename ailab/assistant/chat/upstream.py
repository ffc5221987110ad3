"""Asks a model for a chat turn, and notes each attempt in the turn's trace and its routing records."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from django.utils import timezone

from ailab.assistant.chat.pipeline import Exchange
from ailab.assistant.llm import Attempt, Call, Chunk
from ailab.assistant.llm.backends import Target
from incidents.models import RoutingRecord

# For a backend that has just timed out, if the turn can be answered without a model.
SUSPECTS_TIMEOUT = 10


async def ask(exchange: Exchange) -> AsyncGenerator[Chunk, None]:
    """The chunks of a stream, or the one whole answer. Closing this closes the backend's connection."""
    hurry = SUSPECTS_TIMEOUT if exchange.offline_reply else None
    asking = Call(exchange.body | {"messages": exchange.prompt}, exchange.targets, hurry)
    try:
        async with aclosing(asking.chunks()) as chunks:
            async for chunk in chunks:
                if not exchange.turn.backend:
                    exchange.turn.backend = asking.attempts[-1].target.name
                    exchange.lap("first_byte")
                yield chunk
    finally:
        for attempt in asking.attempts:
            _note(exchange, attempt)


def _note(exchange: Exchange, attempt: Attempt) -> None:
    turn, target = exchange.turn, attempt.target
    turn.attempts.append(attempt.trace)
    if attempt.sent:
        turn.prompt_messages = exchange.prompt
    if not attempt.unsuited:
        record = begin_call(exchange, target)
        record.timestamp, record.latency_ms = attempt.started_at, attempt.latency_ms
        record.success, record.status, record.error = not str(attempt), attempt.status, str(attempt)


def begin_call(exchange: Exchange, target: Target) -> RoutingRecord:
    record = RoutingRecord(
        timestamp=timezone.now(),
        task_type=exchange.turn.profile,
        **{name: getattr(target, name)[:200] for name in ("model", "node", "host", "service")},
        success=True,
        stream=bool(exchange.body.get("stream")),
        failover=bool(exchange.calls),
    )
    exchange.calls.append(record)
    exchange.last_target = target
    return record
