"""Every error leaves as `{"error": sentence, "code": slug}`."""

import logging
from collections.abc import Iterator
from typing import Any

from django.core.exceptions import DisallowedHost, RequestDataTooBig
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views import defaults
from rest_framework import exceptions
from rest_framework.response import Response

from ailab.core.errors import AppError
from ailab.core.text import shorten, storable

logger = logging.getLogger(__name__)


def error_body(code: str, message: str) -> dict[str, str]:
    return {"error": storable(shorten(message, 2000)), "code": code}


def error_response(status: int, code: str, message: str) -> JsonResponse:
    return JsonResponse(error_body(code, message), status=status)


def sentences(detail: Any, field: str = "") -> Iterator[str]:
    """Flatten DRF's nested validation errors, naming each field as in `items[2].text`."""
    if isinstance(detail, dict):
        for key, value in detail.items():
            step = f"[{key}]" if isinstance(key, int) else "" if key == "non_field_errors" else f".{key}"
            yield from sentences(value, field + step)
    elif isinstance(detail, list):
        for position, value in enumerate(detail):
            yield from sentences(value, field if isinstance(value, str) else f"{field}[{position}]")
    else:
        yield f"{field.lstrip('.')}: {detail}" if field else str(detail)


def exception_handler(error: Exception, context: dict[str, Any]) -> Response | None:
    match error:
        case AppError():
            status, code, message = error.status, error.code, str(error)
        case exceptions.NotAuthenticated():
            status, code, message = 401, "not_authenticated", "Send the header `Authorization: Bearer TOKEN`."
        case exceptions.APIException():
            status, code, message = error.status_code, error.default_code, " ".join(sentences(error.detail))
        case RequestDataTooBig():
            status, code, message = 413, "too_large", "The body is too large. Send less."
        case OperationalError():
            logger.error("The database failed: %s", error)
            status, code, message = 503, "database", "The database is not answering. Run `ailab doctor`."
        case _:
            return None
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    return Response(error_body(code, message), status=status, headers=headers)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, DisallowedHost):
        fix = "Set AILAB_PUBLIC_URL to the address that you typed, and restart AI-LAB."
        return error_response(400, "unknown_host", f"AI-LAB does not answer to this host name. {fix}")
    return error_response(400, "invalid", "The request is malformed, or has too many parameters.")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith(("/admin", "/ops")):
        return defaults.page_not_found(request, exception)
    return error_response(404, "not_found", "No such route. Paths have no trailing slash; see /api/docs.")


def server_error(request: HttpRequest) -> HttpResponse:
    return error_response(500, "server_error", "AI-LAB failed unexpectedly. The server's log has the cause.")
