from django.urls import path

from memory import api

urlpatterns = [
    path("memory/search", api.Search.as_view()),
    path("memory/context", api.Context.as_view()),
    path("memory/quality", api.Quality.as_view()),
    path("memory/quality/batch", api.QualityBatch.as_view()),
    path("memory/items", api.Items.as_view()),
    path("memory/feedback", api.Feedback.as_view()),
    path("memory/status", api.Status.as_view()),
    path("runtime/recall", api.UngatedRecall.as_view()),
]
