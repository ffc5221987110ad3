from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.urls import include, path, re_path
from django.views.generic import RedirectView
from django.views.i18n import set_language
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.negotiation import DefaultContentNegotiation

from ailab.assistant.api import openai
from ailab.assistant.api.mcp import Tools
from ailab.core import api
from ailab.logins import urls as logins
from ailab.operation import monitoring

admin.autodiscover()
logins.hide_allauth_from_the_admin()

schema = SpectacularAPIView.as_view(content_negotiation_class=DefaultContentNegotiation)
docs = SpectacularSwaggerSplitView.as_view(url_name="schema")

urlpatterns = [
    path("v1/chat/completions", openai.Completions.as_view()),
    path("v1/models", openai.Models.as_view()),
    re_path(r"^v1/chat/completions/+$", openai.Completions.as_view(schema=None)),
    re_path(r"^v1/models/(?P<wanted>.*?)/*$", openai.Models.as_view(schema=None)),
    re_path(r"^v1(?:/|$)", openai.Unknown.as_view()),
    re_path(r"^mcp(?:/|$)", Tools.as_view()),
    path("", RedirectView.as_view(pattern_name="ops:home")),
    path("", include("ailab.console.urls")),
    path("language", set_language, name="set_language"),
    path("", include(logins)),
    path("admin/", admin.site.urls),
    path("api/schema", schema, name="schema"),
    path("api/docs", login_required(docs), name="docs"),
    path("metrics", monitoring.Metrics.as_view()),
    path("api/ready", monitoring.Ready.as_view()),
    path("api/nodes", api.Nodes.as_view()),
    path("api/audit", api.Audit.as_view()),
    path("api/link/", include("governance.link.routes")),
    path("api/", include("modes.urls")),
    path("api/", include("memory.urls")),
    path("api/", include("incidents.urls")),
    path("api/", include("ailab.assistant.urls")),
    path("api/", include("governance.urls")),
]

handler400 = "ailab.core.rest.errors.bad_request"
handler403 = "ailab.core.pages.site.forbidden"
handler404 = "ailab.core.rest.errors.not_found"
handler500 = "ailab.core.rest.errors.server_error"
