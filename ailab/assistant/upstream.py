"""Calls model servers, and fails over until one has begun to answer."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any
from weakref import WeakKeyDictionary

import httpx
from django.utils import timezone

from ailab.assistant.backends import Target
from ailab.assistant.exchange import Exchange
from ailab.core.errors import AppError, Unavailable
from ailab.core.http import cause_of, tls_context
from ailab.core.redaction import MASK, redact
from ailab.core.text import shorten, storable
from incidents.history import CLIENTS_FAULT
from incidents.models import RoutingRecord

Chunk = dict[str, Any]

CONNECT_TIMEOUT = 3
# A stream may pause for the backend's timeout, and last this many times that.
STREAM_TIMEOUTS = 10
MOST_BYTES = 64 * 1024 * 1024
# For five minutes after a backend times out, it is tried last, and only briefly if no model is needed.
SUSPECT_FOR, SUSPECTS_TIMEOUT = 300, 10
NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL, httpx.UnsupportedProtocol)
# Stands for an SSE comment, which keeps a slow stream's connection open.
PING: Chunk = {}

clients: WeakKeyDictionary[asyncio.AbstractEventLoop, httpx.AsyncClient] = WeakKeyDictionary()
# By URL and model.
suspect_until: dict[tuple[str, str], float] = {}


class Failure(Exception):
    def __init__(self, cause: str, status: int = 502) -> None:
        super().__init__(cause)
        self.status = status


class BackendError(AppError):
    status, code = 502, "backend_error"


def client() -> httpx.AsyncClient:
    if (loop := asyncio.get_running_loop()) not in clients:
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=8, keepalive_expiry=2)
        timeout = httpx.Timeout(None, connect=CONNECT_TIMEOUT)
        clients[loop] = httpx.AsyncClient(
            verify=tls_context(), limits=limits, timeout=timeout, trust_env=False
        )
    return clients[loop]


async def ask(exchange: Exchange) -> AsyncGenerator[Chunk, None]:
    """The chunks of a stream, or the one whole answer. Closing this closes the backend's connection."""
    exchange.targets = sorted(exchange.targets, key=is_suspect)
    for target in exchange.targets:
        record, started, begun = begin_call(exchange, target), time.perf_counter(), False
        # Set first, because the client may leave while the model reads it.
        received, exchange.turn.prompt_messages = exchange.turn.prompt_messages, exchange.prompt
        hurry = exchange.offline_reply and is_suspect(target)
        patience = min(target.timeout, SUSPECTS_TIMEOUT) if hurry else target.timeout
        try:
            async with aclosing(call(exchange, target, patience)) as chunks:
                async for chunk in chunks:
                    if not begun and chunk is not PING:
                        begun, exchange.turn.backend = True, target.name
                        exchange.lap("first_byte")
                        suspect_until.pop((target.url, target.model), None)
                    if begun:
                        yield chunk
            return
        except (Failure, TimeoutError, httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            cause = str(error) if isinstance(error, Failure) else cause_of(error)
            cause = cause.replace(target.key, MASK) if target.key else cause
            record.success, record.error = False, shorten(redact(storable(cause[:5000])), 500)
            if isinstance(error, NOT_SENT):
                exchange.turn.prompt_messages = received
            if isinstance(error, TimeoutError) and not begun and patience == target.timeout:
                suspect_until[target.url, target.model] = time.monotonic() + SUSPECT_FOR
            status = error.status if isinstance(error, Failure) else 502
            if begun or status in CLIENTS_FAULT:
                problem = BackendError(f"The backend {target.name} failed: {record.error}")
                problem.status = status
                raise problem from None
        finally:
            record.latency_ms = (time.perf_counter() - started) * 1000
    causes = [
        f"{target.name}: {record.error}"
        for target, record in zip(exchange.targets, exchange.calls, strict=True)
    ]
    if not causes:
        raise Unavailable(
            "There is no backend. Set AILAB_LLM_URL and AILAB_LLM_MODEL, or add one in the admin.",
            code="no_backend",
        )
    raise Unavailable(f"No backend answered. {'; '.join(causes)}", code="no_backend")


def is_suspect(target: Target) -> bool:
    return time.monotonic() < suspect_until.get((target.url, target.model), 0)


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


async def call(exchange: Exchange, target: Target, patience: float) -> AsyncGenerator[Chunk, None]:
    content = json.dumps(exchange.body | {"model": target.model, "messages": exchange.prompt})
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    headers |= {"Authorization": f"Bearer {target.key}"} if target.key else {}
    request = client().build_request(
        "POST", f"{target.base}/chat/completions", content=content, headers=headers
    )
    started = asyncio.get_running_loop().time()
    async with asyncio.timeout(patience):
        response = await client().send(request, stream=True)
    async with aclosing(response):
        streaming = bool(exchange.body.get("stream"))
        if response.is_success and streaming and "json" not in response.headers.get("Content-Type", ""):
            async with aclosing(events(response.aiter_bytes(), target.timeout, started, patience)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        body = bytearray()
        async with asyncio.timeout_at(started + target.timeout):
            async for piece in response.aiter_bytes():
                body += piece
                if len(body) > MOST_BYTES:
                    raise Failure("its answer is too large")
    if not response.is_success:
        raise Failure(f"HTTP {response.status_code}: {error_text(bytes(body))}", response.status_code)
    if not (answer := parse(bytes(body))).get("choices"):
        raise Failure("its answer has no choices")
    yield as_chunk(answer) if streaming else answer


async def events(
    pieces: AsyncIterator[bytes], pause: float, started: float, patience: float
) -> AsyncGenerator[Chunk, None]:
    """Lines are split as bytes, because httpx would also split at a U+2028 inside a string."""
    buffer, deadline, any_data = b"", started + patience, False
    while True:
        async with asyncio.timeout_at(min(deadline, started + pause * STREAM_TIMEOUTS)):
            piece = await anext(pieces, None)
        *lines, buffer = (buffer + (b"\n" if piece is None else piece)).split(b"\n")
        for line in lines:
            name, _, value = line.strip().partition(b":")
            if name == b"data" and value.strip() == b"[DONE]":
                if not any_data:
                    raise Failure("its stream was empty")
                return
            if name == b"error":
                raise Failure(error_text(value))
            if name == b"data" and value:
                yield parse(value)
                deadline, any_data = asyncio.get_running_loop().time() + pause, True
            elif line.startswith(b":"):
                yield PING
        if piece is None or len(buffer) > MOST_BYTES:
            raise Failure("its stream broke off")


def parse(content: bytes) -> Chunk:
    try:
        chunk = json.loads(content)
    except (ValueError, RecursionError):
        raise Failure("its answer is not JSON") from None
    if not isinstance(chunk, dict) or chunk.get("error") or chunk.get("object") == "error":
        raise Failure(error_text(content))
    choices = chunk.get("choices") or []
    if not isinstance(choices, list) or not all(map(is_choice, choices)):
        raise Failure("its answer is not a chat completion")
    return chunk


def is_choice(choice: Any) -> bool:
    if not isinstance(choice, dict) or not isinstance(choice.get("index", 0), int):
        return False
    return all(isinstance(choice.get(part) or {}, dict) for part in ("delta", "message"))


def error_text(content: bytes) -> str:
    try:
        error = json.loads(content)
    except (ValueError, RecursionError):
        return content.decode(errors="replace").strip()
    for name in ("error", "message"):
        error = error.get(name, error) if isinstance(error, dict) else error
    return str(error)


def as_chunk(answer: Chunk) -> Chunk:
    """A whole answer as the one chunk of a stream."""
    choices = []
    for choice in answer["choices"]:
        delta = dict(choice.get("message") or {})
        if isinstance(calls := delta.get("tool_calls"), list):
            delta["tool_calls"] = [
                {"index": n, **each} for n, each in enumerate(calls) if isinstance(each, dict)
            ]
        choices.append(
            {name: value for name, value in choice.items() if name != "message"} | {"delta": delta}
        )
    return answer | {"object": "chat.completion.chunk", "choices": choices}
