"""Only those of allauth's pages that AI-LAB uses. It has no signing up, no mail and no password reset."""

from allauth.account import views as accounts
from django.apps import apps
from django.conf import settings
from django.contrib import admin
from django.urls import include, path

from ailab.logins import views

urlpatterns = [
    # This comes before the admin's own, which asks for no second factor.
    path("admin/login/", views.Login.as_view(), name="account_login"),
    path("admin/login/", views.Login.as_view(), name="account_inactive"),
    path("account", views.account, name="account"),
    path("account/logout", accounts.logout, name="account_logout"),
    path("account/reauthenticate", accounts.reauthenticate, name="account_reauthenticate"),
    path("account/oidc/login", views.provider_login, name="provider_login"),
    path("account/2fa/", include("allauth.mfa.urls")),
]
if settings.AILAB.provider.url:
    from allauth.socialaccount.providers.openid_connect.views import callback

    urlpatterns += [
        path("account/oidc/<str:provider_id>/callback", callback, name="openid_connect_callback"),
    ]


def hide_allauth_from_the_admin() -> None:
    """Its pages would show the secrets of second factors, and change them unaudited."""
    for model in apps.get_models():
        if model.__module__.startswith("allauth.") and admin.site.is_registered(model):
            admin.site.unregister(model)
