"""From approval to `fixed`, beside the same restart by hand. It runs in the test host, so it needs root."""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import report
from testbed.host import Host

ROUNDS = 7
BREAK = "systemctl kill --signal=KILL nginx; while systemctl is-active -q nginx; do sleep 0.1; done"
BY_HAND = (
    "nginx -t -q; systemctl restart nginx; until curl -fs -o /dev/null http://localhost/; do sleep 0.02; done"
)
APPROVE = (
    "curl -fs -H 'Authorization: Bearer {token}' -X POST 'http://127.0.0.1:8084/api/commands/approve?id={id}&wait=55'"
    " | jq -e '.outcome == \"fixed\"' >/dev/null"
)


def seconds(host: Host, script: str) -> float:
    """Timed inside the host, so that entering it does not count."""
    return int(host.run(f"began=$(date +%s%N); {script}; echo $(($(date +%s%N) - began))")) / 1e9


def main() -> bool:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Host(Path(folder, "host")) as host:
        host.install("--yes")
        host.run("sed -i '/^title/a cooldown = 0' /etc/ailab/host.d/repair-unit-nginx.toml")
        agent, token = host.shown("Token"), host.run("ailab token create ada --role approver").strip()
        host.request(token, "/api/mode/switch", {"mode": "execute", "reason": "benchmark"})
        by_hand, approved = [], []
        for _ in range(ROUNDS):
            host.run(BREAK)
            by_hand.append(seconds(host, BY_HAND))
            host.run(BREAK)
            asked = host.request(agent, "/api/repairs/propose", {"name": "restart-nginx"})
            approved.append(seconds(host, APPROVE.format(token=token, id=asked["proposal"]["id"])))
    ours, theirs = statistics.median(approved), statistics.median(by_hand)
    detail = f"{ours:.2f} s, at worst {max(approved):.2f} s; by hand {theirs:.2f} s"
    return report("approval to fixed / (twice by hand + 5 s)", ours / (2 * theirs + 5), 1, detail)


if __name__ == "__main__":
    sys.exit(not main())
