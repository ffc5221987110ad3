from django.urls import path

from ailab.assistant import api
from ailab.assistant.asking import _api as asking
from ailab.assistant.diagnosis import _api as diagnosis

urlpatterns = [
    path("ask", asking.Ask.as_view()),
    path("ask/<int:id>", asking.Answer.as_view()),
    path("incidents/<str:id>/diagnose", diagnosis.Diagnose.as_view()),
    path("incidents/<str:id>/diagnose/stop", diagnosis.Stop.as_view()),
    path("runtime/context", api.Context.as_view()),
    path("runtime/runbook", api.FindRunbook.as_view()),
    path("traces/export", api.Export.as_view()),
]
