from django.urls import path

from incidents import _notes_api, _push_route, api, intake

urlpatterns = [
    path("incidents", api.List.as_view()),
    path("incidents/search", api.Search.as_view()),
    path("incidents/analytics", api.Analytics.as_view()),
    path("incidents/timeline", api.Timeline.as_view()),
    path("incidents/events", intake.Events.as_view()),
    path("incidents/<str:id>", api.Detail.as_view()),
    path("incidents/<str:id>/resolve", api.Resolve.as_view()),
    path("incidents/<str:id>/note", api.Note.as_view()),
    path("incidents/<str:id>/feedback", api.Judge.as_view()),
    path("memory/notes", _notes_api.Notes.as_view()),
    path("memory/notes/suggest", _notes_api.Suggest.as_view()),
    path("memory/notes/<int:id>/accept", _notes_api.Decide.as_view(accept=True)),
    path("memory/notes/<int:id>/reject", _notes_api.Decide.as_view()),
    path("history/routing", intake.Routing.as_view()),
    path("history/cognitive", intake.Cognitive.as_view()),
    path("hooks/alertmanager", intake.Alertmanager.as_view()),
    path("hooks/grafana", intake.Grafana.as_view()),
    path("hooks/uptime-kuma", intake.UptimeKuma.as_view()),
    path("runtime/patterns", api.Patterns.as_view()),
    path("push/<str:key>", _push_route.push),
    path("push/<str:key>/fail", _push_route.push, {"exit_code": 1}),
    path("push/<str:key>/<int:exit_code>", _push_route.push),
    path("watchdog", api.Watchdog.as_view()),
]
