from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from ailab.core.errors import AppError, NotFound
from ailab.core.pages import drafts
from ailab.core.pages.admin_base import show_refusal, visitor
from ailab.core.pages.site import action_view
from ailab.core.permissions import Permission

View = Callable[..., HttpResponse]


def render_page(request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
    site = {"site_title": "AI-LAB", "site_header": "AI-LAB", "has_permission": True}
    return render(request, f"ops/{template}.html", site | context)


def page(template: str, *needs: Permission) -> Callable[[Callable[..., dict[str, Any]]], View]:
    """Turns a function that returns a context into a page behind the admin's login."""

    def decorate(gather: Callable[..., dict[str, Any]]) -> View:
        @wraps(gather)
        def view(request: HttpRequest, **arguments: Any) -> HttpResponse:
            if not all(map(visitor(request).may, needs)):
                raise PermissionDenied
            try:
                context = gather(request, **arguments)
            except NotFound as error:
                raise Http404 from error
            return render_page(request, template, context)

        return admin.site.admin_view(require_safe(view))

    return decorate


def action(back_to: Callable[[Any], str]) -> Callable[[Callable[..., object]], View]:
    """A POST that calls an action, which checks permission itself, and then returns to the page for its `pk`.

    The function returns the message to show there, or else a response of its own.
    """

    def decorate(act: Callable[..., object]) -> View:
        @wraps(act)
        def view(request: HttpRequest, pk: Any) -> HttpResponse:
            try:
                if isinstance(done := act(request, pk), HttpResponse):
                    return done
                messages.success(request, str(done))
            except AppError as error:
                show_refusal(request, error)
                # After a conflict the page shows the other note, so the next save replaces it knowingly.
                drafts.keep(request, back_to(pk), but=("replacing",) if error.code == "note_changed" else ())
            return redirect(back_to(pk))

        return cast(View, action_view(view, back_to))

    return decorate


def chosen(request: HttpRequest, name: str, choices: list[str]) -> str:
    """A query parameter, or the first choice if it is missing or not one of them."""
    value = request.GET.get(name, "")
    return value if value in choices else choices[0]
