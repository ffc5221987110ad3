"""Released names from when /v1 was plain ASGI. AI-LAB no longer uses them."""

import logging
from typing import Any

from ailab.assistant.exchange import Exchange, prepare
from ailab.core.asgi import Message, Receive, Send, header
from ailab.core.permissions import Permission
from ailab.core.rest.auth import authorize
from ailab.core.rest.errors import _OPENAI_TYPES
from ailab.core.rest.params import parse_json

ERROR_TYPES = _OPENAI_TYPES
logger = logging.getLogger("ailab.assistant.openai")


async def application(scope: Message, receive: Receive, send: Send) -> None:
    from ailab.asgi import django_application

    await django_application(scope, receive, send)


chat = application


def models(scope: Message, wanted: str) -> dict[str, Any]:
    from ailab.assistant.openai import describe_models

    authorize(header(scope, "authorization"), Permission.CHAT)
    return describe_models(wanted)


def admit(scope: Message, content: bytes) -> Exchange:
    user = authorize(header(scope, "authorization"), Permission.CHAT)
    background = header(scope, "x-ailab-task") not in ("", "{{TASK}}")
    return prepare(parse_json(content), user=user.username, background=background)
