"""A large body is read only once its sender has shown a credential."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from django.http import HttpRequest, HttpResponse
from django.urls import Resolver404, resolve

from ailab.core.errors import AppError
from ailab.core.rest.auth import token_holder
from ailab.core.rest.errors import error_for
from ailab.core.storage.faults import is_full, no_room
from ailab.core.web.handler import UPLOAD
from ailab.core.web.middleware import Handler

View = TypeVar("View", bound=Callable[..., HttpResponse])


def admits_uploads(admit: Callable[..., object]) -> Callable[[View], View]:
    """For a view with a credential of its own. `admit` gets the view's arguments, and raises to refuse."""

    def mark(view: View) -> View:
        view.admit = admit  # type: ignore[attr-defined]
        return view

    return mark


def _admit(request: HttpRequest) -> None:
    with suppress(Resolver404):
        found = resolve(request.path_info)
        if own := getattr(found.func, "admit", None):
            own(request, **found.kwargs)
            return
    if not request.user.is_authenticated:
        token_holder(request.headers.get("Authorization", ""))
    if is_full():  # The reserve is for the repair of that.
        raise no_room()


def admit_upload(get_response: Handler) -> Handler:
    """Tells the handler, which asks before it reads a large body, whether the sender has a token or a login."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if UPLOAD not in getattr(request, "scope", ()):
            return get_response(request)
        try:
            _admit(request)
        except AppError as error:
            return error_for(request.path, error)
        return HttpResponse(status=204)

    return middleware
