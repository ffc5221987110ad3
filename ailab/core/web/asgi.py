"""ASGI wrappers for what must happen before Django sees a request, or outside any request."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings

from ailab.core.errors import TooLarge
from ailab.core.process.background import BackgroundThreads
from ailab.core.rest.errors import body_for

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Any, Any, Any], Awaitable[None]]


def header(scope: Message, name: str) -> str:
    return next((value.decode("latin-1") for key, value in scope["headers"] if key == name.encode()), "")


async def send_json(send: Send, status: int, content: object) -> None:
    body = json.dumps(content).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def limit_body(application: Application) -> Application:
    """Django spools a whole body to disk before it looks at its size, so the limit is applied here."""
    most = settings.DATA_UPLOAD_MAX_MEMORY_SIZE

    async def limited(scope: Message, receive: Receive, send: Send) -> None:
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > most:
                raise TooLarge(f"The body is over {most >> 20} MiB. Send less.")
            return message

        try:
            await application(scope, counting, send)
        except TooLarge as error:
            await send_json(send, error.status, body_for(scope["path"], error))

    return limited


def with_background(application: Application) -> Application:
    async def serving(scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            return await application(scope, receive, send)
        await receive()
        threads = BackgroundThreads()
        await asyncio.to_thread(threads.start)
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await asyncio.to_thread(threads.stop)
        return await send({"type": "lifespan.shutdown.complete"})

    return serving
