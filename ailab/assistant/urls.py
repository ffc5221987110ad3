from django.urls import path

from ailab.assistant import api

urlpatterns = [
    path("runtime/context", api.Context.as_view()),
    path("runtime/runbook", api.FindRunbook.as_view()),
    path("traces/export", api.Export.as_view()),
]
