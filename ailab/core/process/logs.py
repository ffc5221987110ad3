"""Log lines. Every request gets an id, which its lines and its answer carry, and is counted."""

import json
import logging
import re
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from ailab.core.text.redaction import MASK, redact

logger = logging.getLogger("ailab.request")

request_id: ContextVar[str] = ContextVar("request_id", default="-")
GIVEN_ID = re.compile(rb"[\w.-]{1,64}")
_PUSH_KEY = re.compile(r"(?<=^/api/push/)[^/]+")
CLIENT_LEFT = 499
SECTIONS = {"api", "v1", "mcp", "ops", "admin", "health", "metrics"}

# By section and status, since this process started.
answered: Counter[tuple[str, int]] = Counter()


def identified(
    application: Callable[[Any, Any, Any], Awaitable[None]],
) -> Callable[[Any, Any, Any], Awaitable[None]]:
    async def serve(scope: dict[str, Any], receive: Any, send: Any) -> None:
        given = dict(scope["headers"]).get(b"x-request-id", b"")
        own = given.decode() if GIVEN_ID.fullmatch(given) else secrets.token_hex(8)
        started, status = time.perf_counter(), 0
        request_id.set(own)

        async def sending(message: dict[str, Any]) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message = message | {"headers": [*message["headers"], (b"x-request-id", own.encode())]}
            await send(message)

        try:
            await application(scope, receive, sending)
        finally:
            section = scope["path"][1:].partition("/")[0]
            answered[section if section in SECTIONS else "other", status or CLIENT_LEFT] += 1
            # Without the query string, which may hold a command or a question.
            about = {
                "method": scope["method"],
                "path": _PUSH_KEY.sub(MASK, scope["path"]),
                "status": status,
                "ms": round((time.perf_counter() - started) * 1000),
            }
            logger.info("%(method)s %(path)r %(status)s %(ms)s ms", about, extra={"request": about})

    return serve


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        tag = f" [{request_id.get()}]" if request_id.get() != "-" else ""
        return redact(
            f"{self.formatTime(record)} {record.levelname} {record.name}{tag}: {super().format(record)}"
        )


class JSONFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "request_id": request_id.get(),
            "message": redact(super().format(record)),
        }
        # Django's own loggers put the whole request under the same name.
        return json.dumps(line | (vars(record)["request"] if record.name == logger.name else {}))
