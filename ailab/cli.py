"""The `ailab` command. It loads Django only once it knows that the command needs it."""

import gc
import os
import sys

from ailab.core.errors import Misconfigured

CLIENT_COMMANDS = {
    "status": "Show the mode, the checks, what is wrong and what waits",
    "ask": "Ask what is wrong, what happened, or how something was fixed",
    "run": "Propose a command, wait for it, and exit with its code",
    "repairs": "List the repairs that the machines' owners allow",
    "repair": "Propose a repair, and wait for its outcome",
    "pending": "List the proposals that wait",
    "approve": "Approve a proposal, and print its result",
    "allow-reads": "Let an agent's reads run without asking, for some minutes",
    "reject": "Reject a proposal",
    "history": "List past proposals",
    "mode": "Show or switch the mode",
    "recall": "Ask memory what it would tell a model",
    "incidents": "List incidents",
    "note": "Write what fixed an incident",
    "remember": "Tell memory something that no incident holds",
    "mcp": "Serve the MCP tools over stdio",
    "connect": "Print the configuration of an agent or a chat client",
}
COMMANDS = {
    "setup": "Make this machine a server: user, units, helper, and what to watch",
    "helper": "Serve the helper, which runs repairs and the reads that need root",
    "node": "Invite, list and remove nodes. On another machine: join, and run",
    "up": "Start the web server, the workers and beat",
    "web": "Start only the web server",
    "worker": "Start only the workers of a node",
    "beat": "Start only beat",
    "backup": "Write everything to one file",
    "restore": "Restore a backup, into SQLite or PostgreSQL",
    "prune": "Delete what is older than the retention settings allow",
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
    "recover": "Let a locked-out person back in: a new password, and no second factor",
    "changepassword": "Set a user's password",
}


def usage() -> str:
    def rows(commands: dict[str, str]) -> str:
        return "\n".join(f"  {name:<16}{summary}" for name, summary in commands.items())

    return (
        f"usage: ailab COMMAND [--help]\n\nFrom anywhere, with AILAB_URL and AILAB_TOKEN:\n{rows(CLIENT_COMMANDS)}\n\n"
        f"On the server, where Django's management commands work too:\n{rows(COMMANDS)}"
    )


def _version() -> str:
    from importlib.metadata import version

    return version("ailab")


def collect_garbage_rarely() -> None:
    """By default Python looks for cycles every 700 objects, which is a tenth of the time of loading Django."""
    gc.set_threshold(20_000)


def manage() -> None:
    collect_garbage_rarely()
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ailab.settings")
    from django.core.management import execute_from_command_line
    from django.db import OperationalError

    from ailab.core.storage._faults import disk_fault

    try:
        execute_from_command_line(sys.argv)
    except Misconfigured as error:
        sys.exit(f"ailab: {error}")
    except OperationalError as error:  # From one of Django's own commands.
        sys.exit(f"ailab: {disk_fault(error) or f'The database failed: {error}. Run `ailab doctor`.'}")


def _refuse_on_a_joined_node(name: str) -> None:
    """The command would make an empty installation here, and report on that."""
    from ailab.core.config import Source

    home = Source(os.environ).home
    if os.path.exists(home / "node.json") and not os.path.exists(home / "secret_key"):
        sys.exit(
            f"ailab: {home} belongs to a joined node. Run `ailab {name}` on its server, or set AILAB_HOME."
        )


def main() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"], ["help"]):
        print(usage())
    elif sys.argv[1:] in (["--version"], ["-V"], ["version"]):
        print(f"ailab {_version()}")
    elif (name := sys.argv[1]) in CLIENT_COMMANDS:
        from ailab.client import parser

        sys.exit(parser.main(name, CLIENT_COMMANDS[name], sys.argv[2:]))
    elif name == "helper":
        from governance import host

        sys.exit(host.main(sys.argv[2:]))
    elif name == "setup":
        from ailab import setup

        sys.exit(setup.main(sys.argv[2:]))
    elif name == "node" and sys.argv[2:3] in (["join"], ["run"], ["apply-setup"]):
        from governance.nodes.joined import _command

        sys.exit(_command.main(sys.argv[2:]))
    else:
        _refuse_on_a_joined_node(name)
        manage()
