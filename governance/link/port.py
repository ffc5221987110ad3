"""The TLS port, which serves only the link. It opens once a node has been invited.

It then stays open until a restart, so that a late or a removed node is told the cause.
"""

import asyncio
import logging
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import uvicorn
from django.conf import settings
from django.db import DatabaseError
from uvicorn.lifespan.off import LifespanOff

from ailab.core.errors import AppError
from ailab.core.http import EVERYWHERE, own_address
from ailab.core.models import JoinedNode
from ailab.core.nodes import LOOPBACK
from ailab.core.rest.errors import error_body
from ailab.core.storage.database import in_thread
from ailab.core.web.asgi import Application, Message, Receive, Send, send_json
from ailab.core.web.turns import LINK
from governance.link.certificate import certificate_file, pin
from governance.link.jobs import nodes_with_work
from governance.models import Invitation
from governance.nodes import waking
from machine.node.joined.connection import Connection

logger = logging.getLogger(__name__)

# Seconds. On another machine, whoever invites or asks cannot wake this process.
_LOOK_AGAIN, _LOOK_FOR_WORK = 10, 0.25


def link_url() -> str:
    """The address that a new node is told to dial."""
    config = settings.AILAB
    if config.link.url or not config.link.port:
        return str(config.link.url or config.base_url)
    if config.link.host not in EVERYWHERE:
        return _https(config.link.host)
    public = urlsplit(config.base_url).hostname or "localhost"
    return _https(own_address() if public in LOOPBACK else public)


def _https(host: str) -> str:
    return f"https://{f'[{host}]' if ':' in host else host}:{settings.AILAB.link.port}"


def port_problem() -> str:
    """Why a node on this very machine could not reach the port, if it could not."""
    link = settings.AILAB.link
    try:
        if link.port:
            Connection(_https("localhost" if link.host in EVERYWHERE else link.host), pin()).knock()
    except AppError as error:
        return f"{error} Start AI-LAB, or choose another AILAB_LINK_PORT if this one is taken."
    return ""


def with_link_port(application: Application) -> Application:
    async def serving(scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            return await application(scope, receive, send)
        try:
            waking.listen()
        except OSError as error:
            logger.warning("Joined nodes will get their work seconds late: %s", error)
        tasks = [
            asyncio.create_task(_Port(application).open_when_wanted()),
            asyncio.create_task(_look_for_work()),
        ]
        try:
            return await application(scope, receive, send)
        finally:
            for task in tasks:
                task.cancel()

    return serving


async def _look_for_work() -> None:
    while settings.AILAB.database_url:  # Only then can another machine have made some.
        await asyncio.sleep(_LOOK_FOR_WORK)
        if waking.has_sleeping_nodes():
            with suppress(DatabaseError):
                waking.wake_here(*await in_thread(nodes_with_work))


def _is_wanted() -> bool:
    return JoinedNode.objects.exists() or Invitation.objects.exists()


class _Port:
    def __init__(self, application: Application) -> None:
        self.application = application

    async def open_when_wanted(self) -> None:
        failure = ""
        while settings.AILAB.link.port:
            seen = waking.wakings[waking.INVITED]
            try:
                if await in_thread(_is_wanted):
                    await self._open()
                    return
            except (OSError, DatabaseError) as error:
                if str(error) != failure:
                    logger.warning("Cannot open AILAB_LINK_PORT for the nodes: %s", failure := str(error))
            await waking.is_woken(waking.INVITED, seen, _LOOK_AGAIN)

    async def _open(self) -> None:
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            ssl_certfile=await asyncio.to_thread(certificate_file),
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        config.load()
        link = settings.AILAB.link
        family = socket.AF_INET6 if ":" in link.host else socket.AF_INET
        listener = socket.create_server((link.host, link.port), family=family, backlog=1024)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(config)
        server.lifespan = LifespanOff(config)
        await server.startup([listener])

    async def _serve(self, scope: Message, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith(LINK):
            return await send_json(send, 404, error_body("not_found", "This port serves only joined nodes."))
        # A node may dial any name: it knows the server by its certificate.
        headers = [(name, value) for name, value in scope["headers"] if name != b"host"]
        return await self.application(scope | {"headers": [*headers, (b"host", b"localhost")]}, receive, send)
