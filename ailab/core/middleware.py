from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from ailab.core.rest.errors import error_response

Handler = Callable[[HttpRequest], HttpResponse]

POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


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
        for name, values in fields.items():
            if any("\x00" in text for text in (name, *values)):
                return error_response(400, "invalid", f"{name}: NUL characters are not allowed.")
        return get_response(request)

    return middleware
