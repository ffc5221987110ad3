"""Asks a model for a chat turn, and notes each attempt in the turn's trace and its routing records."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from django.utils import timezone

from ailab.assistant.chat.pipeline import ChatRequest
from ailab.assistant.llm.backends import Target
from ailab.assistant.llm.failover import Attempt, Call
from ailab.assistant.llm.wire import Chunk
from incidents.models import RoutingRecord

# For a backend that has just timed out, if the turn can be answered without a model.
SUSPECTS_TIMEOUT = 10


async def ask(request: ChatRequest) -> AsyncGenerator[Chunk, None]:
    """The chunks of a stream, or the one whole answer. Closing this closes the backend's connection."""
    hurry = SUSPECTS_TIMEOUT if request.offline_reply else None
    asking = Call(request.body | {"messages": request.prompt}, request.targets, hurry)
    try:
        async with aclosing(asking.chunks()) as chunks:
            async for chunk in chunks:
                if not request.turn.backend:
                    request.turn.backend = asking.attempts[-1].target.name
                    request.lap("first_byte")
                yield chunk
    finally:
        for attempt in asking.attempts:
            _note(request, attempt)


def _note(request: ChatRequest, attempt: Attempt) -> None:
    turn, target = request.turn, attempt.target
    turn.attempts.append(attempt.trace)
    if attempt.sent:
        turn.prompt_messages = request.prompt
    if not attempt.unsuited:
        record = begin_call(request, target)
        record.timestamp, record.latency_ms = attempt.started_at, attempt.latency_ms
        record.success, record.status, record.error = (
            not str(attempt),
            attempt.status,
            attempt.told(with_prompt=False),
        )


def begin_call(request: ChatRequest, target: Target) -> RoutingRecord:
    record = RoutingRecord(
        timestamp=timezone.now(),
        task_type=request.turn.profile,
        **{name: getattr(target, name)[:200] for name in ("model", "node", "host", "service")},
        success=True,
        stream=bool(request.body.get("stream")),
        failover=bool(request.calls),
    )
    request.calls.append(record)
    request.last_target = target
    return record
