"""What a joined node costs: idle, for each command, and a hundred at a time."""

import json
import os
import random
import secrets
import sys
import threading
import time
from contextlib import ExitStack, suppress

import psutil

from ailab.core.errors import AppError
from benchmarks.harness import approvals, medians, report, scratch, set_up_django
from machine.node.join_code import Code
from machine.node.joined.connection import Connection
from machine.node.messages import LONGEST_WAIT, About, Joining, Poll, Welcome, Work
from testbed.helper import RunningHelper
from testbed.installation import Installation, JoinedNode, eventually

ROUNDS, CROWD, WATCH = 60, 100, 90


def watch(server: Installation, nodes: list[JoinedNode]) -> None:
    """As setup would: every 30 s. Only the last node has an HTTP check."""
    targets = [("disk", "/"), ("disk", "/tmp"), ("tcp", f"127.0.0.1:{server.port}")]
    wanted = [(node, *each) for node in nodes for each in targets] + [
        (nodes[-1], "http", f"{server.url}/health")
    ]
    lines = []
    for number, (node, kind, target) in enumerate(wanted):
        check = {"name": str(number), "kind": kind, "target": target, "service": kind, "interval": 30}
        check |= {"node": node.name, "runs_on": node.name, "full_percent": 100}
        lines += ["[[check]]", *(f"{key} = {json.dumps(value)}" for key, value in check.items())]
    (server.folder / "checks.toml").write_text("\n".join(lines))
    assert server.ailab("checks", "apply", server.folder / "checks.toml").returncode == 0
    eventually(lambda: not server.sql("SELECT 1 FROM incidents_check WHERE checked_at IS NULL"))


def idle(processes: dict[str, psutil.Process]) -> dict[str, tuple[float, float]]:
    """Each one's resident memory in MB, and its share of a core in %, its children's included."""
    before = {name: sum(each.cpu_times()[:4]) for name, each in processes.items()}
    time.sleep(WATCH)
    return {
        name: (each.memory_info().rss / 1e6, (sum(each.cpu_times()[:4]) - before[name]) / WATCH * 100)
        for name, each in processes.items()
    }


def simulate(name: str, url: str, done: threading.Event) -> None:
    from governance.link.membership import invite

    code, credential = Code.read(invite(name, actor="benchmark").code), secrets.token_urlsafe(32)
    server = Connection(url, code.pin, credential)
    server.post("join", Joining(secret=code.secret, credential=credential), Welcome)

    def poll() -> None:
        about = About(host=name, release="0", confinement="none")
        wait = random.Random(name).uniform(0, LONGEST_WAIT)  # Real ones have not all started together.
        with suppress(AppError):
            server.post("poll", Poll(machine=name, about=about, wait=wait), Work, wait=wait)
            while not done.is_set():
                server.post("poll", Poll(machine=name, wait=LONGEST_WAIT), Work, wait=LONGEST_WAIT)

    threading.Thread(target=poll, daemon=True).start()


def main() -> bool:
    os.environ.pop(
        "PYTHONDONTWRITEBYTECODE", None
    )  # An installed node is compiled, and compiling takes memory.
    with scratch() as folder, ExitStack() as stack:
        server = stack.enter_context(Installation(folder, embedded=True)).start()
        nas, web = (stack.enter_context(JoinedNode(folder, name)).join(server) for name in ("nas", "web"))
        helper = stack.enter_context(RunningHelper(nas.folder, "installed"))
        nas.environment |= {"AILAB_HELPER_SOCKET": str(helper.socket), "AILAB_POLICY_PACKS": "host"}
        web.environment |= {"AILAB_POLICY_PACKS": "host"}
        watch(server, [nas.start(), web.start()])
        for name in ("nas", "web"):
            approvals(server, 1, name)(0)
        used = idle(
            {
                name: psutil.Process(each.process.pid)
                for name, each in {"nas": nas, "web": web, "helper": helper}.items()
            }
        )
        web.stop()
        server.ailab("node", "remove", "web")

        nas.stop()
        del (
            nas.environment["AILAB_HELPER_SOCKET"],
            nas.environment["AILAB_POLICY_PACKS"],
        )  # As the server's own.
        nas.start()
        alone = medians({name: approvals(server, ROUNDS + 5, name) for name in ("local", "nas")}, ROUNDS)

        set_up_django(folder)
        stack.callback((done := threading.Event()).set)
        for number in range(CROWD - 1):
            simulate(f"idle-{number}", f"https://127.0.0.1:{server.link_port}", done)
        time.sleep(LONGEST_WAIT)
        crowded = medians({name: approvals(server, ROUNDS + 5, name) for name in ("local", "nas")}, ROUNDS)
        online = sum(
            each["online"] for each in server.member("v", "viewer").get("/api/nodes").json()["nodes"]
        )
        assert online == CROWD + 1, online
    beside = "its helper takes {:.0f} MB and {:.2f}%".format(*used["helper"])
    return all(
        [
            report("an idle node, in MB", used["nas"][0], 50, "with disk and TCP checks"),
            report("an idle node, in % of a core", used["nas"][1], 0.5, beside),
            report(
                "the same with an HTTP check, in MB", used["web"][0], 50, f"{used['web'][1]:.2f}% of a core"
            ),
            report("approval to result / a local command", alone["nas"] / alone["local"], 1.5, str(alone)),
            report(f"with {CROWD} nodes / one", crowded["nas"] / alone["nas"], 1.5, str(crowded)),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
