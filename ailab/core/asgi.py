"""ASGI wrappers for what must happen before Django sees a request, or outside any request."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings

from ailab.core.followers import Followers
from ailab.core.rest.errors import error_response

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Any, Any, Any], Awaitable[None]]


class BodyTooLarge(Exception):
    pass


def limit_body(application: Application) -> Application:
    """Django spools a whole body to disk before it authenticates, so the limit is applied here."""
    most = settings.DATA_UPLOAD_MAX_MEMORY_SIZE

    async def limited(scope: Message, receive: Receive, send: Send) -> None:
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > most:
                raise BodyTooLarge
            return message

        try:
            await application(scope, counting, send)
        except BodyTooLarge:
            answer = error_response(413, "too_large", f"The body is over {most >> 20} MiB. Send less.")
            headers = [(b"content-type", b"application/json")]
            await send({"type": "http.response.start", "status": 413, "headers": headers})
            await send({"type": "http.response.body", "body": answer.content})

    return limited


def with_followers(application: Application) -> Application:
    async def serving(scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            return await application(scope, receive, send)
        await receive()
        followers = Followers()
        await asyncio.to_thread(followers.start)
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await asyncio.to_thread(followers.stop)
        return await send({"type": "lifespan.shutdown.complete"})

    return serving
