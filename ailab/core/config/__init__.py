"""What an operator can set: from the environment, or else from `ailab.env` in the state folder."""

from ailab.core.config.source import DEFAULT_PORT, LAST_PORT, Source, read_env_file
from ailab.core.config.values import (
    DEMO_MARK,
    SLOTS,
    BackupConfig,
    Config,
    EmbedderConfig,
    KeepConfig,
    LLMConfig,
    NotifyConfig,
    unknown_settings,
)

__all__ = [
    "DEFAULT_PORT",
    "DEMO_MARK",
    "LAST_PORT",
    "SLOTS",
    "BackupConfig",
    "Config",
    "EmbedderConfig",
    "KeepConfig",
    "LLMConfig",
    "NotifyConfig",
    "Source",
    "read_env_file",
    "unknown_settings",
]
