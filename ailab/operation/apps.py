from django.apps import AppConfig
from django.conf import settings


class OperationConfig(AppConfig):
    name = "ailab.operation"

    def ready(self) -> None:
        from ailab.core.storage.database import upgrading
        from ailab.operation.backup.upgrading import back_up_first

        upgrading.connect(back_up_first)
        if settings.AILAB.demo:
            from ailab.core.process.serving import furnishing
            from ailab.operation import demo

            furnishing.connect(demo.furnish)
