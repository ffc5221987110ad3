from django.apps import AppConfig
from django.conf import settings


class OperationConfig(AppConfig):
    name = "ailab.operation"

    def ready(self) -> None:
        if settings.AILAB.demo:
            from ailab.core.process.serving import furnishing
            from ailab.operation import demo

            furnishing.connect(demo.furnish)
