"""The host pack's programs, in the real sandbox."""

import gzip
import http.server
import shutil
import subprocess
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from machine.node import this_node
from machine.sandbox import confinement

pytestmark = pytest.mark.sandbox


@pytest.fixture(autouse=True)
def host_pack(configure):
    configure(policy_packs=("host",))


@pytest.mark.parametrize("under_reads", [False, True])
@pytest.mark.parametrize(
    "line",
    [
        *[
            "cat /etc/os-release",
            "cat /proc/meminfo /proc/self/status /proc/net/dev",
            "wc -l < /proc/loadavg",
        ],
        *[
            "sed -n 1p /etc/passwd",
            "awk NR==1 /etc/passwd",
            "jq -n 1",
            "tac app.log",
            "diff -s app.log app.log",
        ],
        *[
            "ss -ltn",
            "ip -br addr",
            "ip link show lo",
            "hostname",
            "top -b -n 1",
            "vmstat",
            "pgrep -c .",
            "nproc",
        ],
        *["findmnt", "getent passwd root", "dpkg -l dpkg", "namei -l /etc/hosts", "ls -la /var/lib", "lscpu"],
        *["grep -rc ERROR .", "grep -rc ERROR", "find /usr/share -maxdepth 1", "du -s sub", "which ls"],
        *["sysctl kernel.ostype", "file app.log", "readlink -f /etc/os-release", "openssl version"],
    ],
)
def test_a_program_has_what_it_needs(prepare, line, under_reads):
    if not shutil.which(line.split()[0], path="/usr/bin:/usr/sbin:/bin:/sbin"):
        pytest.skip(f"{line.split()[0]} is not installed")
    execution = prepare(line)
    if under_reads:
        execution.accesses = [replace(access, named_only=True) for access in execution.accesses]
    assert (execution.run(), execution.errors.read()[0]) == (0, "")
    assert execution.output.size


def bypassed(prepare, line, *argv):
    """Runs other words than those that were judged."""
    execution = prepare(line)
    execution.plan = replace(execution.plan, stages=(replace(execution.plan.stages[0], argv=argv),))
    return execution.run(), execution.output.read()[0]


@pytest.mark.parametrize("other", ["/etc/passwd", "/etc/os-release", "check.py", "/proc/meminfo"])
def test_awk_opens_no_file_outside_its_plan(prepare, other):
    if other == "/etc/os-release" and not list(Path("/usr/lib").glob("*-linux-gnu*")):
        pytest.skip("this system keeps os-release among its libraries")
    program = 'BEGIN {getline a < "app.log"; print a} BEGIN {getline b < "%s"; print "[" b "]"}'
    assert bypassed(prepare, "awk 1 app.log", "awk", program % other)[1] in ("ok\n[]\n", "ok\n")


def test_awk_starts_no_program_and_writes_no_file(prepare, workspace):
    bypassed(prepare, "awk 1", "awk", 'BEGIN {system("echo a > made"); print "a" > "written"}')
    assert not {"made", "written"} & {path.name for path in workspace.iterdir()}


def test_a_listing_program_opens_no_file(prepare, workspace):
    (workspace / "names").write_bytes(b"app.log\0")
    assert bypassed(prepare, "du names", "du", "--files0-from=names") == (1, "")


def test_ip_and_ss_get_no_unix_socket():
    grants = [this_node.policy().rules[name].grants for name in ("ip", "ss")]
    assert [(each.netlink, each.sockets) for each in grants] == [(True, ()), (True, ())]


@pytest.mark.parametrize(
    "arguments",
    ["ERROR a.gz", "-c ERROR a.gz app.log", "-hn -e two a.gz app.log", "none a.gz", "ERROR a.gz missing"],
)
def test_zgrep_answers_as_the_real_one(execute, workspace, arguments):
    (workspace / "a.gz").write_bytes(gzip.compress(b"ERROR old\n"))
    real = subprocess.run(["zgrep", *arguments.split()], cwd=workspace, capture_output=True, text=True)
    assert execute(f"zgrep {arguments}")[:2] == (real.returncode, real.stdout)


def test_curl_gets_a_listed_page(execute, settings):
    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + self.path.encode())

    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    with http.server.HTTPServer(("127.0.0.1", 0), Page) as server:
        url = f"http://localhost:{server.server_port}/api/"
        (settings.AILAB.home / "policy").mkdir()
        (settings.AILAB.home / "policy/own.toml").write_text(f'urls = ["{url}*"]')
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert execute(f"curl -sS {url}status") == (0, "/api/status", "")


def test_a_blocks_redirect_follows_no_link_and_belongs_to_the_stages_user(
    prepare, execute, workspace, folder
):
    assert execute("{ uname; } > made; echo b >> made")[0] == 0
    assert (workspace / "made").stat().st_uid == workspace.stat().st_uid
    execution = prepare("{ uname; } > out")
    (workspace / "out").symlink_to(folder / "outside.txt")
    assert execution.run() == 1
    assert (folder / "outside.txt").read_text() == "private\n"


def test_a_timeout_ends_every_part_of_a_script(prepare):
    execution = prepare(
        "for n in 1 2; do echo $n; sleep 60 | { sleep 60; }; done | cat; echo late", timeout=1
    )
    assert (execution.run(), execution.output.read()[0]) == (124, "1\n")


@pytest.mark.parametrize(
    ("error", "symbols", "cause"),
    [
        (95, "", "it is off"),
        (38, "0 T landlock_x", "filter hides it"),
        (1, "", "filter hides it"),
        (38, "", "Raspberry"),
    ],
)
def test_a_kernel_without_landlock_is_told_from_one_where_it_is_off_or_filtered(
    monkeypatch, error, symbols, cause
):
    def kernel(*arguments):
        raise OSError(error, "")

    monkeypatch.setattr("machine.kernel.landlock.call", kernel)
    monkeypatch.setattr(Path, "read_text", lambda *arguments, **options: symbols)
    assert cause in confinement._why_no_landlock()


@pytest.mark.skipif(not shutil.which("rocm-smi"), reason="rocm-smi is not installed")
def test_an_old_rocm_smi_says_what_it_says_outside_the_sandbox(execute):
    outside = subprocess.run(["rocm-smi"], capture_output=True, text=True)
    code, output, errors = execute("rocm-smi")
    assert code == outside.returncode
    assert errors.splitlines()[-1:] == outside.stderr.splitlines()[-1:]
    assert "Traceback" not in output + errors
