"""Runs this machine's own programs, for setup and discovery."""

import subprocess

from ailab.core.errors import Misconfigured

_ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}


def ask(*command: str) -> str:
    """What it prints. A program that is missing or stuck has found nothing."""
    try:
        return _run(command, "", 30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def do(*command: str, given: str = "") -> str:
    try:
        done = _run(command, given, None)
    except OSError as error:
        raise Misconfigured(f"Cannot run {command[0]}: {error.strerror}.") from error
    if done.returncode:
        raise Misconfigured(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout


def _run(command: tuple[str, ...], given: str, timeout: int | None) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        input=given,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=_ENVIRONMENT,
        cwd="/",
        timeout=timeout,
        start_new_session=True,
    )
