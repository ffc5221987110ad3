from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils import translation
from django.utils.deprecation import MiddlewareMixin

from ailab.core.api import health
from ailab.core.rest.errors import error_for, error_response
from ailab.core.storage.faults import explain

Handler = Callable[[HttpRequest], HttpResponse]

POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def answer_health(get_response: Handler) -> Handler:
    """Before the host name is checked, because a monitor may call by any address."""

    def middleware(request: HttpRequest) -> HttpResponse:
        return health(request) if request.path == "/health" else get_response(request)

    return middleware


def content_security_policy(get_response: Handler) -> Handler:
    """A second line of defence: markup in an agent's text could neither run nor load anything."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        swagger = "; style-src 'self' 'unsafe-inline'" if request.path == "/api/docs" else ""
        response.setdefault("Content-Security-Policy", POLICY + swagger)
        return response

    return middleware


def refuse_nul(get_response: Handler) -> Handler:
    """PostgreSQL raises on a NUL, and Django's own views would pass one on from a URL."""

    def middleware(request: HttpRequest) -> HttpResponse:
        fields = {"path": [request.path], **dict(request.GET.lists())}
        if request.path.startswith("/ops"):
            fields |= request.POST.lists()
        for name, values in fields.items():
            if any("\x00" in text for text in (name, *values)):
                return error_response(400, "invalid", f"{name}: NUL characters are not allowed.")
        return get_response(request)

    return middleware


def choose_language(get_response: Handler) -> Handler:
    """The API is in English. A page follows the visitor's choice, then AILAB_LANGUAGE=es, then the browser."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path.startswith(("/api/", "/v1", "/mcp")):
            language = "en"
        elif settings.LANGUAGE_COOKIE_NAME in request.COOKIES or settings.AILAB.language == "en":
            language = translation.get_language_from_request(request)
        else:
            language = settings.AILAB.language
        with translation.override(language):
            return get_response(request)

    return middleware


class ExplainStorage(MiddlewareMixin):
    """A page that meets a full disk or an absent database says so, as the REST routes do."""

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        explained = explain(exception)
        return error_for(request.path, explained) if explained else None
