"""Runs a command again in a throw-away installation that has the operator's settings and none of the data."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from django.conf import settings

from ailab.core.config import read_env_file

SHARED_SERVICES = ["DATABASE_URL", "REDIS_URL", "QDRANT_URL", "NOTIFY_URLS", "HEARTBEAT_URL"]


def isolated_environment(home: Path) -> dict[str, str]:
    environment = {**read_env_file(settings.AILAB.home / "ailab.env"), **os.environ}
    return environment | {f"AILAB_{name}": "" for name in SHARED_SERVICES} | {"AILAB_HOME": str(home)}


def in_scratch() -> bool:
    return os.environ.get("AILAB_SCRATCH") == str(settings.AILAB.home)


def repeat_in_scratch(changes: Mapping[str, str] = {}) -> None:
    with tempfile.TemporaryDirectory(prefix="ailab-scratch-") as name:
        home = Path(name).resolve()
        environment = isolated_environment(home) | {
            f"AILAB_{name}": value for name, value in {**changes, "SCRATCH": str(home)}.items()
        }
        code = subprocess.call([sys.executable, "-P", "-m", "ailab", *sys.argv[1:]], env=environment)
    if code:
        sys.exit(code)
