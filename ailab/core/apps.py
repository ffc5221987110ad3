from importlib import import_module

from django.apps import AppConfig
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _


class CoreConfig(AppConfig):
    name = "ailab.core"
    verbose_name = _("Access and audit")

    def ready(self) -> None:
        from ailab.core.accounts import roles

        import_module("ailab.celery")
        import_module("ailab.core.accounts.auditing")
        post_migrate.connect(roles.install, sender=self)
