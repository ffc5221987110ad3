"""Starts one stage through the launcher."""

import marshal
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from typing import TYPE_CHECKING

from governance.policy.judge import Access
from governance.policy.plan import NULL_DEVICE, Flow, Redirect, Stage
from governance.sandbox import landlock, launcher, seccomp
from governance.sandbox.confinement import Confinement, limits

if TYPE_CHECKING:
    from governance.sandbox.launcher import Orders

OPEN_FLAGS = {
    Flow.READ: os.O_RDONLY,
    Flow.WRITE: os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    Flow.APPEND: os.O_WRONLY | os.O_CREAT | os.O_APPEND,
}
# Runs the frozen text, never the file. Compiling text also ignores a coding line, which could
# make Python read other code than the reviewer did.
RUN_SCRIPT = """\
def run():
    import linecache, sys, traceback
    with open(int(sys.argv[1]), encoding="utf-8") as file:
        text = file.read()
    del sys.argv[:2], globals()["run"]
    name = globals()["__file__"] = sys.argv[0]
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    try:
        exec(compile(text, name, "exec"), globals())
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__.tb_next)
        sys.exit(1)
run()
"""


def start(
    stage: Stage,
    access: Access,
    confinement: Confinement,
    streams: tuple[int, int, int],
    *,
    scratch: str | None,
    dry_run: bool,
) -> "subprocess.Popen[bytes]":
    with ExitStack() as stack:
        passed: list[int] = []

        def hand_over(content: bytes) -> int:
            file = stack.enter_context(tempfile.TemporaryFile())
            file.write(content)
            file.seek(0)
            passed.append(file.fileno())
            return file.fileno()

        argv = list(stage.argv)
        redirects = list(stage.redirects)
        if script := stage.script:
            if script.name == "-":  # Python would have read its standard input to the end.
                redirects.append(Redirect(0, Flow.READ, NULL_DEVICE))
            source = hand_over(script.text.encode())
            argv = [
                stage.program,
                "-I",
                "-u",
                "-B",
                "-c",
                RUN_SCRIPT,
                str(source),
                script.name,
                *script.arguments,
            ]
        rulesets = None
        if (abi := confinement.abi) is not None:
            paths = list(confinement.paths(stage, access, scratch, dry_run))
            redirecting = [] if dry_run else [(confinement.roots.workspace, landlock.REDIRECT)]
            for listed in (paths + redirecting, paths):
                passed.append(landlock.ruleset(abi, listed, access.ports))
                stack.callback(os.close, passed[-1])
            rulesets = passed[-2], passed[-1]
        account = confinement.account
        orders: Orders = {
            "parent": os.getpid(),
            "user": (account.uid, account.gid, list(account.groups)) if account else None,
            "limits": limits(access),
            "rulesets": rulesets,
            "seccomp": confinement.filter(access),
            "execve": (seccomp.number_of("execve") if rulesets else 0, seccomp.EXEC_KEY),
            "directory": stage.directory,
            "redirects": [(each.descriptor, source_of(each, dry_run)) for each in redirects],
            "program": stage.program,
            "argv": argv,
            "environment": {
                "LANG": "C.UTF-8",
                **({"TMPDIR": scratch} if scratch else {}),
                **dict(stage.environment),
            },
        }
        command = [
            sys.executable,
            "-I",
            "-S",
            "-Xutf8",
            launcher.__file__,
            str(hand_over(marshal.dumps(dict(orders)))),
        ]
        stdin, stdout, stderr = streams
        return subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=passed,
            env={},
            start_new_session=True,
        )


def source_of(redirect: Redirect, dry_run: bool) -> int | bytes | tuple[str, int]:
    if redirect.flow is Flow.COPY:
        return int(redirect.target)
    if redirect.flow is Flow.TEXT:
        return redirect.target.encode()
    return NULL_DEVICE if dry_run and redirect.writes_file else redirect.target, OPEN_FLAGS[redirect.flow]
