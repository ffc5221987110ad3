"""The `ailab` command. It loads Django only once it knows that the command needs it."""

import os
import sys

from ailab.core.errors import Misconfigured

COMMANDS = {
    "up": "Start the web server, the workers and beat",
    "doctor": "Check this installation and name each fix",
    "token": "Create, list and revoke API tokens",
    "policy": "Explain the policy's verdict on a command line",
    "audit": "Verify the audit trail",
    "memory": "Rebuild the memory index, or measure recall",
    "checks": "Apply the watchdog's checks from a file, or list them",
    "import": "Import the predecessor's state files",
    "runbooks": "Import or list runbooks",
    "trace": "Export chat traces, or record a scripted conversation",
    "notify": "Send a test notification",
    "changepassword": "Set a user's password",
}


def usage() -> str:
    rows = "\n".join(f"  {name:<16}{summary}" for name, summary in COMMANDS.items())
    return f"usage: ailab COMMAND [--help]\n\n{rows}\n\nDjango's management commands work here too."


def manage() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ailab.settings")
    from django.core.management import execute_from_command_line

    try:
        execute_from_command_line(sys.argv)
    except Misconfigured as error:
        sys.exit(f"ailab: {error}")


def main() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"], ["help"]):
        print(usage())
    else:
        manage()
