"""Runs an `ailab` command as the server's user, for root: `python -m machine.setup.as_its_user ARGUMENTS`.

Any process of that user can take over the command. So it never gets root's terminal, which it could read and type into.
"""

import os
import signal
import subprocess
import sys

from machine.setup.places import CODE, HOME, USER


def command_for(arguments: list[str], home: object = HOME) -> list[str]:
    return ["runuser", "-u", USER, "--", "env", f"AILAB_HOME={home}", f"{CODE}/bin/ailab", *arguments]


def main(arguments: list[str]) -> int:
    command = command_for(arguments, os.environ.get("AILAB_HOME") or HOME)
    if all(map(os.isatty, range(3))):
        os.execvp("runuser", ["runuser", "--pty", *command[1:]])
    stdin, stdout, stderr = (subprocess.PIPE if os.isatty(each) else None for each in range(3))
    with subprocess.Popen(
        command, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
    ) as process:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: os.killpg(process.pid, received))
        # Nobody would see its question, and what is typed next may be meant for root's shell.
        if process.stdin:
            process.stdin.close()
        pipes = [(pipe, own) for pipe, own in ((process.stdout, 1), (process.stderr, 2)) if pipe]
        for relay in [subprocess.Popen(["cat"], stdin=pipe, stdout=own) for pipe, own in pipes]:
            relay.wait()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
