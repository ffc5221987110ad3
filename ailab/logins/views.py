"""The login, and a person's own page."""

from typing import Any

from allauth.account.utils import perform_login
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.admin.forms import AdminAuthenticationForm
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _

from ailab.core.pages.admin_base import visitor
from ailab.logins import second_factor, sessions


class Login(LoginView):
    """The admin's own form, after which allauth asks for the second factor."""

    authentication_form = AdminAuthenticationForm
    template_name = "logins/login.html"
    next_page = "admin:index"

    def get(self, request: HttpRequest, *arguments: Any, **named: Any) -> HttpResponse:
        if admin.site.has_permission(request):
            return redirect("admin:index")
        return super().get(request, *arguments, **named)

    def get_context_data(self, **more: Any) -> dict[str, Any]:
        own = {
            "title": _("Log in"),
            "app_path": self.request.get_full_path(),
            "username": self.request.user.get_username(),
            "provider": settings.AILAB.provider,
        }
        return super().get_context_data(**more) | admin.site.each_context(self.request) | own

    def form_valid(self, form: Any) -> HttpResponse:
        response: HttpResponse = perform_login(
            self.request, form.get_user(), redirect_url=self.get_success_url()
        )
        return response


def provider_login(request: HttpRequest) -> HttpResponse:
    if not settings.AILAB.provider.url:
        return redirect("admin:login")
    from allauth.socialaccount.providers.openid_connect import views

    try:
        response: HttpResponse = views.login(request, "sso")
    except (OSError, ValueError, KeyError):
        messages.error(request, _("The provider does not answer. Check AILAB_OIDC_URL."))
        return redirect("admin:login")
    return response


@admin.site.admin_view
def account(request: HttpRequest) -> HttpResponse:
    user = visitor(request)
    if request.method == "POST":
        sessions.end_sessions(user, request.POST.getlist("end"), actor=user)
        return redirect("account")
    context = {
        "title": _("Your account"),
        "has_second_factor": second_factor.has_one(user),
        "logins": sessions.sessions_of(user),
    }
    return render(request, "logins/account.html", admin.site.each_context(request) | context)
