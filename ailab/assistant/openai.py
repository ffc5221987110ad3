"""The OpenAI-compatible routes, as plain ASGI.

Django's handler gives each request a thread and a new database connection, which would cost more than
the rest of a turn. Here the database is visited once, on a pooled thread, and streams hold no thread.
"""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from django.db import DatabaseError

from ailab.assistant import replies
from ailab.assistant.exchange import Exchange, model_names, prepare
from ailab.assistant.upstream import PING, Chunk
from ailab.core.asgi import Message, Receive, Send, header, read_body, send_json
from ailab.core.errors import AppError, Invalid, NotFound, Unavailable
from ailab.core.permissions import Permission
from ailab.core.rest.auth import authorize
from ailab.core.rest.params import parse_json
from ailab.core.settled import Settled, in_thread
from ailab.core.text import storable

logger = logging.getLogger(__name__)

ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
EVENT_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


def error_body(error: AppError) -> dict[str, Any]:
    kind = ERROR_TYPES.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    field, separator, _ = str(error).partition(": ")
    param = field if separator and " " not in field else None
    return {"error": {"message": storable(str(error)), "type": kind, "param": param, "code": error.code}}


async def application(scope: Message, receive: Receive, send: Send) -> None:
    try:
        route = scope["method"], scope["path"].rstrip("/")
        if route == ("POST", "/v1/chat/completions"):
            await chat(scope, receive, send)
        elif route[0] == "GET" and f"{route[1]}/".startswith("/v1/models/"):
            await send_json(
                send, 200, await in_thread(models, scope, route[1].removeprefix("/v1/models")[1:])
            )
        else:
            raise NotFound("AI-LAB serves GET /v1/models and POST /v1/chat/completions.")
    except AppError as error:
        await send_json(send, error.status, error_body(error))
    except DatabaseError as error:
        logger.error("The database failed: %s", error)
        await send_json(
            send, 503, error_body(Unavailable("The database is not answering. Run `ailab doctor`."))
        )


def models(scope: Message, wanted: str) -> dict[str, Any]:
    authorize(header(scope, "authorization"), Permission.CHAT, Settled.now())
    listed = {
        name: {"id": name, "object": "model", "created": 0, "owned_by": "ailab"} for name in model_names()
    }
    if wanted and wanted not in listed:
        raise NotFound(f"model: must be one of {', '.join(listed)}.", code="model_not_found")
    return listed[wanted] if wanted else {"object": "list", "data": list(listed.values())}


def admit(scope: Message, content: bytes) -> Exchange:
    settled = Settled.now()
    user = authorize(header(scope, "authorization"), Permission.CHAT, settled)
    # Open WebUI can name a background task in a header of the connection, and leaves it empty for a chat.
    background = header(scope, "x-ailab-task") not in ("", "{{TASK}}")
    try:
        return prepare(parse_json(content), user=user.username, settled=settled, background=background)
    except RecursionError:
        raise Invalid("body: nested too deeply.") from None


async def chat(scope: Message, receive: Receive, send: Send) -> None:
    exchange = await in_thread(admit, scope, await read_body(receive))
    # With the body read, the only message left to receive is that the client has gone.
    answering, left = asyncio.create_task(answer(exchange, send)), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([answering, left], return_when=asyncio.FIRST_COMPLETED)
    finally:
        left.cancel()
        answering.cancel()
        await asyncio.wait([answering])
    if not answering.cancelled():
        answering.result()


async def answer(exchange: Exchange, send: Send) -> None:
    if not exchange.body.get("stream"):
        await send_json(send, 200, await replies.complete(exchange))
        return
    async with aclosing(replies.stream(exchange)) as chunks:
        first = await anext(chunks)  # Until here, a failure can still have its own status.
        await send({"type": "http.response.start", "status": 200, "headers": EVENT_STREAM})
        await send({"type": "http.response.body", "body": event(first), "more_body": True})
        await send({"type": "http.response.body", "body": await forward(chunks, send)})


async def forward(chunks: AsyncGenerator[Chunk, None], send: Send) -> bytes:
    """Send the rest, and return the last event. A broken stream ends with an error and no [DONE]."""
    try:
        async for chunk in chunks:
            await send({"type": "http.response.body", "body": event(chunk), "more_body": True})
    except AppError as error:
        return event(error_body(error))
    return b"data: [DONE]\n\n"


def event(chunk: Chunk) -> bytes:
    return (
        b": ping\n\n"
        if chunk is PING
        else b"data: %b\n\n" % json.dumps(chunk, separators=(",", ":")).encode()
    )
