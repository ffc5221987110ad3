from importlib import import_module

from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _

from ailab.core.config.current import use_config


class CoreConfig(AppConfig):
    name = "ailab.core"
    verbose_name = _("Access and audit")

    def ready(self) -> None:
        from ailab.core import roles

        use_config(lambda: settings.AILAB)
        import_module("ailab.celery")
        import_module("ailab.core.account_audit")
        post_migrate.connect(roles.install, sender=self)
