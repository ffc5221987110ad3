from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from ailab.core.errors import Unauthenticated
from ailab.core.middleware import Handler
from ailab.core.rest.auth import authorize, joined_node
from ailab.core.rest.errors import error_for
from ailab.core.storage import explain
from ailab.core.web._handler import UPLOAD
from ailab.core.web._turns import LINK

__all__ = ["ExplainStorage", "admit_upload"]


def admit_upload(get_response: Handler) -> Handler:
    """Tells the handler, which asks before it reads a large body, whether the sender has a token or a login."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if UPLOAD not in getattr(request, "scope", ()):
            return get_response(request)
        try:
            if request.path.startswith(LINK):
                joined_node(request.headers.get("Authorization", ""))
            elif not request.user.is_authenticated:
                authorize(request.headers.get("Authorization", ""), None)
        except Unauthenticated as error:
            return error_for(request.path, error)
        return HttpResponse(status=204)

    return middleware


class ExplainStorage(MiddlewareMixin):
    """A page that meets a full disk or an absent database says so, as the REST routes do."""

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        explained = explain(exception)
        return error_for(request.path, explained) if explained else None
