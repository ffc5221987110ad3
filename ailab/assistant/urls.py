from django.urls import path

from ailab.assistant.api import asking as asking
from ailab.assistant.api import diagnosis as diagnosis
from ailab.assistant.api import runtime

urlpatterns = [
    path("ask", asking.Ask.as_view()),
    path("ask/<int:id>", asking.Answer.as_view()),
    path("incidents/<str:id>/diagnose", diagnosis.Diagnose.as_view()),
    path("incidents/<str:id>/diagnose/stop", diagnosis.Stop.as_view()),
    path("runtime/context", runtime.Context.as_view()),
    path("runtime/runbook", runtime.FindRunbook.as_view()),
    path("traces/export", runtime.Export.as_view()),
]
