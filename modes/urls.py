from django.urls import path

from modes import api

urlpatterns = [
    path("mode", api.CurrentMode.as_view()),
    path("mode/switch", api.Switch.as_view()),
]
