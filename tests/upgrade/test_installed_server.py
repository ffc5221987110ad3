"""The last release is installed on a real host, used, and then upgraded."""

import shutil
import tempfile
from pathlib import Path

import pytest

from testbed.host import Host, skip_without_a_test_host
from testbed.installation import eventually
from tests.released import released_code

pytestmark = pytest.mark.host

BROWSER = "curl -sS -b /tmp/cookies -c /tmp/cookies"
LOG_IN = f"""
{BROWSER} -o /dev/null localhost:8084/admin/login/
{BROWSER} -d "username=admin&password=$(cat)&csrfmiddlewaretoken=$(awk '/csrf/ {{print $7}}' /tmp/cookies)" \\
    localhost:8084/admin/login/
"""


def test_a_login_and_a_proposal_outlast_it_and_a_fault_is_then_fixed(folder):
    skip_without_a_test_host()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch, Host(Path(scratch, "host")) as host:
        shutil.copytree(released_code(folder, "0.2.0"), host.path("/root/released"))
        host.printed = host.run("/root/released/scripts/install --yes")
        agent, approver = host.shown("Token"), host.run("ailab token create ada --role approver").strip()
        host.run(LOG_IN, host.shown("Password"))
        waiting = host.request(agent, "/api/commands/propose", {"command": "ss -ltnp | grep ':80 '"})[
            "proposal"
        ]
        hurry = "Check.objects.update(interval=2, failures=2)"
        host.run(f"ailab shell -c '{hurry}'")
        before = host.run("readlink /opt/ailab")

        host.install("--yes")
        assert host.run("readlink /opt/ailab") != before
        assert "ss -ltnp" in host.run(f"{BROWSER} localhost:8084/ops")
        done = host.request(approver, "/api/commands/approve", {"id": waiting["id"], "wait": 50})
        assert '"nginx"' in done["result"]["output"]

        host.run("echo 'body_sise 1m;' >> /etc/nginx/nginx.conf; ! systemctl restart nginx")
        [incident] = eventually(
            lambda: host.request(approver, "/api/incidents?status=open&service=nginx")["incidents"]
        )

        def with_a_repair():
            found = host.request(approver, f"/api/incidents/{incident['id']}")["diagnosis"]
            return found and found["proposal"]

        repair = {"id": eventually(with_a_repair, 100), "wait": 50}
        assert host.request(approver, "/api/commands/approve", repair)["outcome"] == "fixed"
        assert "body_sise" not in host.run("curl -fs localhost >/dev/null; cat /etc/nginx/nginx.conf")
