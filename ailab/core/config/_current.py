"""The settings in force, for code that runs both under Django and in a joined node, which never loads it."""

from ailab.core.config import Config

_own: Config | None = None


def use_config(config: Config) -> None:
    global _own
    _own = config


def current_config() -> Config:
    if _own:
        return _own
    from django.conf import settings

    config: Config = settings.AILAB
    return config
