"""MCP over streamable HTTP, stateless, behind the same tokens as REST."""

import asyncio
from importlib import import_module
from typing import Any

import httpx
from django.conf import settings
from django.db import DatabaseError

from ailab.client.rest import Server
from ailab.core.asgi import Application, Message, Receive, Send, header, send_json
from ailab.core.errors import AppError
from ailab.core.rest.auth import authorize, bearer
from ailab.core.rest.errors import error_body
from ailab.core.settled import Settled, in_thread


class Endpoint:
    """The SDK is loaded by the first request, since it takes a second and 40 MB that many never need."""

    def __init__(self, rest: Application) -> None:
        self.rest = rest
        self.started: asyncio.Future[Any] | None = None
        self.manager: asyncio.Task[None] | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        try:
            await in_thread(lambda: authorize(header(scope, "authorization"), None, Settled.now()))
        except AppError as error:
            return await send_json(send, error.status, error_body(error.code, str(error)))
        except DatabaseError:
            return await send_json(send, 503, error_body("database", "The database is not answering."))
        if scope["method"] != "POST":
            return await send_json(
                send, 405, error_body("method_not_allowed", "This server is stateless. Use POST.")
            )
        if self.started is None or self.started.get_loop() is not asyncio.get_running_loop():
            self.started = asyncio.get_running_loop().create_future()
            self.manager = asyncio.create_task(self.keep_running(self.started))
        application = await asyncio.shield(self.started)
        await application(scope | {"path": "/mcp"}, receive, send)
        return None

    async def keep_running(self, started: asyncio.Future[Any]) -> None:
        try:
            tools = await asyncio.to_thread(import_module, "ailab.assistant.mcp.tools")
        except ImportError as error:
            started.set_exception(error)
            return
        from mcp.server.transport_security import TransportSecuritySettings

        hosts = [
            f"{host}{port}"
            for host in (*settings.ALLOWED_HOSTS, "host.docker.internal")
            for port in ("", ":*")
        ]
        origins = [f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts]
        server = tools.build(as_the_caller, httpx.ASGITransport(self.rest, raise_app_exceptions=False))
        security = TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)
        application = server.streamable_http_app(
            stateless_http=True, json_response=True, transport_security=security
        )
        async with server.session_manager.run():
            started.set_result(application)
            await asyncio.Event().wait()


def as_the_caller(context: Any) -> Server:
    return Server("http://localhost", bearer(context.headers["authorization"]) or "")
