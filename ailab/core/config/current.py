"""The settings in force, for code that runs both under Django and in a joined node, which never loads it."""

from collections.abc import Callable

from ailab.core.config.values import Config

_read: Callable[[], Config] = Config.load


def use_config(read: Callable[[], Config]) -> None:
    global _read
    _read = read


def current_config() -> Config:
    return _read()
