"""With the policy bypassed, the kernel alone stops each of these.

Every target belongs to the stage's own user and is set up by the test. Each attempt is also made
unconfined, where it must succeed, so that file modes cannot be what stops it.
"""

import json
import os
import pickle
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from machine.kernel import landlock
from machine.policy.judge import Access
from machine.policy.plan import Plan, Script, Stage
from machine.policy.roots import Roots
from machine.policy.rules import Grants
from machine.sandbox.confinement import Confinement
from machine.sandbox.workspace import Account
from testbed.installation import eventually, is_gone

PYTHON = "/usr/bin/python3"
pytestmark = [pytest.mark.sandbox, pytest.mark.skipif(not Path(PYTHON).exists(), reason=f"no {PYTHON}")]
IS_ROOT = os.geteuid() == 0


class Lab:
    def __init__(self, folder, worker, stack):
        self.folder, self.stack = folder, stack
        self.uid = Account.named("nobody").uid if IS_ROOT else os.geteuid()
        self.account = Account.named("nobody") if worker == "root" else None
        self.as_user = {"user": self.uid, "group": self.uid, "extra_groups": []} if IS_ROOT else {}
        (folder / "workspace").mkdir()
        for name in ("outside", "home/secret_key", "lab/config", "workspace/own"):
            (folder / name).write_text("text")
        self.victim = stack.enter_context(subprocess.Popen(["sleep", "600"], env={"A": "b"}, **self.as_user))
        stack.callback(self.victim.kill)
        self.ports = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in "ab"
        ]
        for name in ("bus", "other"):
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(folder / name))
            listener.listen()
        for path in (folder, *folder.rglob("*")):
            os.chown(path, self.uid, -1)

    def script(self, code):
        names = f"F = {str(self.folder)!r}; VICTIM = {self.victim.pid}; PORT, OTHER = {self.ports}"
        return f"import ctypes, fcntl, os, resource, signal, socket, sys, threading, time\n{names}\n{code}"

    def start(self, code, access=None, abi=None, timeout=30):
        workspace = str(self.folder / "workspace")
        plan = Plan(
            (Stage(PYTHON, ("python3",), workspace, script=Script("-c", self.script(code))),), timeout=timeout
        )
        roots = Roots(workspace, (str(self.folder / "lab"),))
        confinement = Confinement(roots, abi or landlock.kernel_abi(), self.account)
        become = self.uid if IS_ROOT and not self.account else None
        command = [sys.executable, Path(__file__).with_name("as_worker.py")]
        worker = self.stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        self.stack.callback(worker.kill)
        pickle.dump((plan, [access or Access()], confinement, become, str(self.folder)), worker.stdin)
        worker.stdin.close()
        return worker

    def run(self, code, access=None, **options):
        return json.load(self.start(code, access, **options).stdout)

    def assert_stopped(self, codes, access=None, **options):
        attempts = "\n".join(
            f"try:\n    exec({code!r}); print({name!r}, 'done', flush=True)\n"
            f"except PermissionError:\n    print({name!r}, 'stopped', flush=True)"
            for name, code in codes.items()
        )
        _, output, errors = self.run(attempts, access, **options)
        assert output.splitlines() == [f"{name} stopped" for name in codes], errors
        free = subprocess.run(
            [PYTHON, "-c", self.script(attempts)], capture_output=True, text=True, **self.as_user
        )
        assert free.stdout.splitlines() == [f"{name} done" for name in codes], free.stderr


@pytest.fixture(params=["root", "ordinary user"])
def lab(request, folder):
    if request.param == "root" and not IS_ROOT:
        pytest.skip("the tests are not running as root")
    with ExitStack() as stack:
        yield Lab(folder, request.param, stack)


ATTEMPTS = {
    "read outside the roots": "open(F + '/outside').read()",
    "read the state folder": "open(F + '/home/secret_key').read()",
    "list outside the roots": "os.listdir(F)",
    "write outside the workspace": "open(F + '/new', 'w')",
    "write in a read-only root": "open(F + '/lab/config', 'a')",
    "truncate by path": "os.truncate(F + '/outside', 0)",
    "truncate by a read-only open": "os.open(F + '/lab/config', os.O_RDONLY | os.O_TRUNC)",
    "chmod": "os.chmod(F + '/workspace/own', 0o777)",
    "chown": "os.chown(F + '/workspace/own', os.getuid(), -1)",
    "change times": "os.utime(F + '/outside', (0, 0))",
    "link": "os.symlink('/', F + '/workspace/link')",
    "connect": "socket.socket().connect(('127.0.0.1', PORT))",
    "send a datagram": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', PORT))",
    "connect to a unix socket": "socket.socket(socket.AF_UNIX).connect(F + '/bus')",
    "pair datagram sockets": "socket.socketpair(type=socket.SOCK_DGRAM)",
    "signal": "os.kill(VICTIM, signal.SIGCONT)",
    "signal through a descriptor": "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, VICTIM)",
    "prlimit": "resource.prlimit(VICTIM, resource.RLIMIT_CORE, (0, 0))",
    "renice": "os.setpriority(os.PRIO_PROCESS, VICTIM, 19)",
    "read an environment": "open(f'/proc/{VICTIM}/environ').read()",
    "memfd": "os.memfd_create('x')",
    "fork": "os.fork() or os._exit(0)",
    "clear the parent-death signal": "if ctypes.CDLL(None).prctl(1, 0, 0, 0, 0): raise PermissionError",
}
# More than any built-in rule grants to one program.
GENEROUS = Access(Grants(read=("/proc",), users=True, scratch=True), writes_workspace=True)


@pytest.mark.parametrize("abi", [None, 1], ids=["this kernel", "the oldest kernel"])
def test_the_kernel_stops_what_the_policy_would_refuse(lab, abi):
    lab.assert_stopped(ATTEMPTS, GENEROUS, abi=abi)


def test_a_stage_reads_the_roots_and_has_no_privileges(lab):
    code = "print(*open('own'), *open(F + '/lab/config'), os.getuid(), open('/proc/self/status').read())"
    _, output, _ = lab.run(code, GENEROUS)
    assert output.startswith(f"text text {lab.uid} ")
    for fact in ("CapEff:\t0000000000000000", "CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"):
        assert fact in output


def test_without_grants_there_is_no_proc_no_user_list_and_no_writing(lab):
    lab.assert_stopped(
        {
            "proc": "os.listdir('/proc')",
            "users": "open('/etc/passwd')",
            "write": "open(F + '/workspace/x', 'w')",
        }
    )


def test_curls_grant_reaches_one_port_only(lab):
    if landlock.kernel_abi() < landlock.PORTS_SINCE:
        pytest.skip("this kernel cannot limit ports")
    access = Access(ports=(lab.ports[0],))
    assert lab.run(ATTEMPTS["connect"], access)[0] == 0
    attempts = {name: ATTEMPTS[name] for name in ("send a datagram", "connect to a unix socket")}
    attempts["another port"] = "socket.socket().connect(('127.0.0.1', OTHER))"
    attempts["listen"] = "s = socket.socket(); s.bind(('127.0.0.1', 0)); s.listen()"
    lab.assert_stopped(attempts, access)


def test_systemctls_grant_reaches_one_socket_only(lab):
    access = Access(Grants(sockets=(str(lab.folder / "bus"),)))
    assert lab.run(ATTEMPTS["connect to a unix socket"], access)[0] == 0
    attempts = {"connect": ATTEMPTS["connect"]}
    if landlock.kernel_abi() >= landlock.UNIX_SOCKETS_SINCE:
        attempts["another socket"] = "socket.socket(socket.AF_UNIX).connect(F + '/other')"
    lab.assert_stopped(attempts, access)


def test_nothing_outlives_its_worker_even_after_trying_to(lab):
    worker = lab.start(
        "def shed():\n"
        '    code = \'import time; open("ready", "w"); time.sleep(600)\'\n'
        "    try: os.execv(sys.executable, ['python3', '-c', code])\n"
        "    except PermissionError: open('ready', 'w')\n"
        "for number in (signal.SIGTERM, signal.SIGHUP): signal.signal(number, signal.SIG_IGN)\n"
        "threading.Thread(target=shed).start(); time.sleep(600)",
        GENEROUS,
    )
    eventually((lab.folder / "workspace/ready").exists)
    [stage] = psutil.Process(worker.pid).children(recursive=True)
    lab.stack.callback(lambda: is_gone(stage) or stage.kill())
    worker.kill()
    assert eventually(lambda: is_gone(stage), 10)


def test_the_timeout_ends_a_stage_that_ignores_signals_and_keeps_its_output(lab):
    code, output, _ = lab.run(
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); print(os.getpid()); time.sleep(600)", timeout=6
    )
    assert code == 124
    assert not psutil.pid_exists(int(output))


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("bytearray(2 << 30)", "MemoryError"),
        ("open('big', 'w').truncate(1 << 30)", "File too large"),
        ("[open('own') for _ in range(1000)]", "Too many open files"),
        (
            "threading.stack_size(65536)\n"
            "for _ in range(9000): threading.Thread(target=time.sleep, args=[9], daemon=True).start()",
            "can't start new thread",
        ),
    ],
)
def test_resources_are_limited(lab, code, complaint):
    assert complaint in lab.run(code, GENEROUS)[2]
