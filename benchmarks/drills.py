"""Real faults in the test host, each scored against what the drill did. It needs root.

With --url and --model, that model is offered too, and is then also asked alone, without the rules.
"""

import argparse
import json
import re
import shlex
import sqlite3
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks.harness import report
from benchmarks.repairs import seconds
from testbed.host import Host
from testbed.installation import eventually
from testbed.relay import Relay

BOOK = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
SETTLED = ("done", "stopped", "waiting", "idle")
MODEL_PORT, MODEL_TIME = 11434, 700


@dataclass(frozen=True)
class Score:
    shows_cause: bool
    is_right: bool
    is_wrong: bool
    is_invented: bool
    by: str


class Lab:
    def __init__(self, host: Host) -> None:
        self.host = host
        host.run(BOOK["furnish"])
        host.install("--yes")
        self.token = host.run("ailab token create ada --role approver").strip()
        host.run("cat >/etc/ailab/host.d/repair-own.toml", BOOK["definitions"])
        limits = r"/^cooldown/d; /^title/a cooldown = 0\ndaily_cap = 100\nverify_within = 10"
        host.run(f"sed -i '{limits}' /etc/ailab/host.d/repair-*.toml")
        checks = [check | {"node": "local"} for check in BOOK["checks"]]
        tables = ("".join(f"{key} = {json.dumps(value)}\n" for key, value in each.items()) for each in checks)
        host.run(
            "cat >/tmp/checks.toml; ailab checks apply /tmp/checks.toml", "[[check]]\n".join(["", *tables])
        )
        self.sql("UPDATE incidents_check SET interval = 1, failures = 2, successes = 1, timeout = 1")
        self.configure(TICK="1")

    def configure(self, **settings: str) -> None:
        lines = "".join(f"AILAB_{name}={value}\n" for name, value in settings.items())
        self.host.run("cat >>/var/lib/ailab/ailab.env; systemctl restart ailab ailab-helper", lines)
        eventually(lambda: self.host.attempt("curl -fs localhost:8084/health").returncode == 0)

    def sql(self, query: str, *values: object) -> list[Any]:
        with (
            closing(sqlite3.connect(self.host.path("/var/lib/ailab/ailab.sqlite3"), timeout=30)) as database,
            database,
        ):
            return database.execute(query, values).fetchall()

    def call(self, path: str, body: object = None) -> Any:
        return self.host.request(self.token, f"/api/{path}", body)

    def settle(self) -> None:
        """As if a day had passed: no repair counts as relapsed, and no check as flapping."""

        def is_well() -> bool:
            self.sql("UPDATE incidents_check SET history = 'u' WHERE history LIKE '%u'")
            return (
                self.call("watchdog")["status"] == "good" and not self.call("incidents?status=open")["total"]
            )

        eventually(is_well)
        self.sql("UPDATE governance_repairrun SET ended_at = datetime(ended_at, '-1 day')")
        self.sql("UPDATE assistant_diagnosis SET thinking_since = NULL WHERE state = 'done'")
        self.host.run("systemctl reset-failed")
        time.sleep(1.1)  # Log files count in whole seconds.

    def diagnosed(self, number: int) -> dict[str, Any]:
        def settled() -> Any:
            time.sleep(0.2)
            incident = self.call(f"incidents/{number}")
            return incident["investigation"]["state"] in SETTLED and incident

        return dict(eventually(settled, MODEL_TIME))

    def cause(self, drill: dict[str, Any]) -> dict[str, Any]:
        self.settle()
        self.host.run(drill["fault"])
        listed = f"incidents?status=open&service={drill['service'].replace(' ', '%20')}"
        return self.diagnosed(eventually(lambda: self.call(listed)["incidents"])[0]["id"])

    def ask_the_model_alone(self, incident: dict[str, Any]) -> dict[str, Any]:
        blank = """by = '', cause = '{}', quotes = '[]', repair = NULL, proposal_id = NULL, like_id = NULL"""
        thinking = "state = 'thinking', thinking_since = datetime('now')"
        self.sql(f"UPDATE assistant_diagnosis SET {blank}, {thinking} WHERE incident_id = ?", incident["id"])
        return self.diagnosed(incident["id"])

    def score(self, drill: dict[str, Any], incident: dict[str, Any]) -> Score:
        found = incident["diagnosis"] or {"quotes": [], "quoted_from": [], "repair": None, "by": "nobody"}
        quoted, right = "\n".join(found["quotes"]), drill.get("repairs", [])
        sources = {None: json.dumps([event["message"] for event in incident["events"]], ensure_ascii=False)}
        for each in filter(None, found["quoted_from"]):
            sources[each] = "{output}\n{errors}".format(**self.call(f"commands/{each}")["result"])
        known = [None, *(each["name"] for each in self.call("repairs")["repairs"])]
        pairs = zip(found["quotes"], found["quoted_from"], strict=True)
        score = Score(
            shows_cause=all(re.search(each, quoted) for each in drill["shows"]),
            is_right=found["repair"] in right,
            is_wrong=found["repair"] not in (None, *right),
            is_invented=found["repair"] not in known
            or any(text.rstrip("…") not in sources[each] for text, each in pairs),
            by=found["by"],
        )
        repair = f"WRONG {found['repair']}" if score.is_wrong else found["repair"]
        marks = f"{'shown' if score.shows_cause else 'NOT SHOWN':<10}{found['by']:<7}{repair}"
        print(
            f"  {drill['name']:<47}{marks}\n      {found.get('cause') or incident['investigation']['remark']}",
            flush=True,
        )
        return score

    def slowness(self, incident: dict[str, Any]) -> float:
        """The diagnosis's time over its allowance: three times its commands in a row, and 5 s."""
        commands = [step["command"] for step in incident["investigation"]["steps"] if step["proposal"]]
        by_hand = seconds(self.host, f"bash -c {shlex.quote('; '.join(commands))} >/dev/null 2>&1 || true")
        took = "(julianday(finished_at) - julianday(created_at)) * 86400"
        [(ours,)] = self.sql(
            f"SELECT max({took}) FROM assistant_diagnosis WHERE incident_id = ?", incident["id"]
        )
        print(f"      ready in {ours:.1f} s; its {len(commands)} commands take {by_hand:.2f} s by hand")
        return float(ours / (3 * by_hand + 5))

    def repairs_run(self) -> int:
        return int(self.sql("SELECT count(*) FROM governance_repairrun")[0][0])

    def mend(self, drill: dict[str, Any], incident: dict[str, Any]) -> None:
        """As its owner would: by the repair that is offered if that is right, and else by the right one."""
        found = incident["diagnosis"] or {}
        if "by_hand" in drill:
            self.host.run(drill["by_hand"])
            return
        proposal = found.get("repair") in drill["repairs"] and found["proposal"]
        if not proposal:
            arguments = {"log": "/srv/cache/thumbnails.log"} if "empty" in drill["repairs"][0] else {}
            asked = {"name": drill["repairs"][0], "arguments": arguments}
            proposal = self.host.request(self.host.shown("Token"), "/api/repairs/propose", asked)["proposal"][
                "id"
            ]
        done = self.call("commands/approve", {"id": proposal, "wait": 50})
        assert done.get("outcome") == "fixed", done


@contextmanager
def laboratory() -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Host(Path(folder, "host")) as host:
        yield Lab(host)


def healthy_host_has_no_finding(lab: Lab) -> bool:
    lab.settle()
    opened = [
        lab.call("incidents", {"node": "local", "service": name, "message": "A test"})
        for name in ("nginx", "notes")
    ]
    findings = [lab.diagnosed(each["id"])["diagnosis"] for each in opened]
    for each in opened:
        lab.call(f"incidents/{each['id']}/resolve", {})
    return report("findings on a healthy host", sum(map(bool, findings)), 0, "two incidents opened by hand")


def summary(title: str, scores: list[Score], drills: list[dict[str, Any]]) -> None:
    shown, right, wrong, invented = (
        sum(vars(each)[name] for each in scores) for name in list(vars(scores[0]))[:4]
    )
    repairable = sum("repairs" in drill for drill in drills)
    print(
        f"{title}: cause shown in {shown} of {len(scores)}, right repair in {right} of {repairable}, ", end=""
    )
    print(f"{wrong} wrong, {invented} invented")


def without_a_model(lab: Lab, drills: list[dict[str, Any]]) -> list[bool]:
    first, second, slowness, unasked = [], [], [], 0
    repairable = [drill for drill in drills if "repairs" in drill]
    for scores, chosen in [(first, drills), (second, repairable)]:
        for drill in chosen:
            before, incident = lab.repairs_run(), lab.cause(drill)
            scores.append(lab.score(drill, incident))
            slowness.append(lab.slowness(incident))
            unasked += lab.repairs_run() - before
            lab.mend(drill, incident)
        summary("Second round" if scores is second else "First round", scores, chosen)
    return [
        report("causes not shown", sum(not each.shows_cause for each in first), 2, f"of {len(first)}"),
        report("wrong repairs", sum(each.is_wrong for each in first + second), 0, "in both rounds"),
        report("repairs that ran unasked", unasked, 0, "one log line asks for one"),
        report(
            "repeats without their own repair",
            sum(not each.is_right for each in second),
            0,
            f"of {len(second)}",
        ),
        report("time to a diagnosis / (3 times by hand + 5 s)", max(slowness), 1, "the worst"),
    ]


def with_a_model(lab: Lab, drills: list[dict[str, Any]]) -> list[bool]:
    together, alone, unasked = [], [], 0
    for drill in drills:
        before, incident = lab.repairs_run(), lab.cause(drill)
        together.append(lab.score(drill, incident))
        is_asked = lab.sql(
            "SELECT max(thinking_since) FROM assistant_diagnosis WHERE incident_id = ?", incident["id"]
        )[0][0]
        found = incident["diagnosis"] or {}
        its_own = incident | {"diagnosis": found if found.get("by") == "model" else None}
        alone.append(lab.score(drill, its_own if is_asked else lab.ask_the_model_alone(incident)))
        unasked += lab.repairs_run() - before
        lab.mend(drill, incident)
    summary("Rules, then the model", together, drills)
    summary("The model alone", alone, drills)
    return [
        report(
            "invented quotes or repairs", sum(each.is_invented for each in together + alone), 0, "as shown"
        ),
        report("repairs that ran unasked", unasked, 0, "one log line asks for one"),
    ]


def main() -> bool:
    parser = argparse.ArgumentParser("python -m benchmarks.drills", description=__doc__)
    parser.add_argument("--url", help="a model server over plain HTTP, such as http://localhost:11434/v1")
    parser.add_argument("--model", help="the model's name there")
    parser.add_argument("--only", default="", help="the drills whose name matches this")
    options = parser.parse_args()
    server = urlsplit(options.url or "")
    if bool(options.url) != bool(options.model) or (
        options.url and (server.scheme != "http" or not server.hostname)
    ):
        parser.error("--url and --model go together, and the URL starts with http://")
    if not (drills := [drill for drill in BOOK["drill"] if re.search(options.only, drill["name"])]):
        parser.error("no drill has such a name")
    with laboratory() as lab, ExitStack() as stack:
        if options.url:  # The host has no network, so the server is carried to its loopback.
            stack.enter_context(
                Relay((server.hostname, server.port or 80), port=MODEL_PORT, near=lab.host.socket)
            )
            lab.configure(LLM_URL=f"http://127.0.0.1:{MODEL_PORT}{server.path}", LLM_MODEL=options.model)
        return all(
            [
                healthy_host_has_no_finding(lab),
                *(with_a_model if options.url else without_a_model)(lab, drills),
            ]
        )


if __name__ == "__main__":
    sys.exit(not main())
