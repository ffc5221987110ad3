import json
import shutil
import subprocess
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import httpx
import pytest

from testbed.installation import eventually
from testbed.services import free_port, redis_server
from testbed.stubs import serving

ALERTMANAGER = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")


def event_types(client):
    incidents = client.get("/api/incidents").json()["incidents"]
    return [
        [event["event_type"] for event in client.get(f"/api/incidents/{each['id']}").json()["events"]]
        for each in incidents
    ]


@pytest.mark.parametrize("broker", ["embedded", "redis"])
def test_healthy_slow_down_and_up_across_a_restart_is_one_incident(installation, broker):
    installation.environment["AILAB_TICK"] = "1"
    with ExitStack() as stack:
        if broker == "redis":
            if not shutil.which("redis-server"):
                pytest.skip("Redis is not installed")
            stack.enter_context(redis_server(port := free_port()))
            installation.environment["AILAB_REDIS_URL"] = f"redis://127.0.0.1:{port}"
        server = stack.enter_context(serving(lambda request: request.answer(200)))
        checks = installation.folder / "checks.toml"
        checks.write_text(
            f"[[check]]\nname='web'\nkind='http'\ntarget='{server.url}'\nnode='nas'\nservice='web'\ninterval=1\nslow_after=0.7"
        )
        assert installation.ailab("checks", "apply", checks).stdout == "created check web\n"
        agent = installation.client(installation.start().printed("Token"))
        eventually(lambda: agent.get("/api/watchdog").json()["status"] == "good")
        server.respond = lambda request: time.sleep(0.8) or request.answer(200)
        eventually(lambda: event_types(agent))
        installation.stop()
        server.respond = lambda request: request.answer(503)
        installation.start()
        eventually(lambda: agent.get("/api/watchdog").json()["status"] == "critical")
        server.respond = lambda request: request.answer(200)
        eventually(lambda: agent.get("/api/incidents?status=resolved").json()["total"])
        assert event_types(agent) == [["degraded", "service_down", "recovered"]]


@pytest.mark.skipif(not ALERTMANAGER, reason="Alertmanager is not installed")
def test_a_real_alertmanager_fires_and_resolves(shared):
    agent = shared.client(shared.printed("Token"))
    token = shared.tokens["monitor", "reporter"]
    hook = {
        "url": f"{shared.url}/api/hooks/alertmanager",
        "http_config": {"authorization": {"credentials": token}},
    }
    config = {
        "route": {"receiver": "ailab", "group_wait": "0s", "group_interval": "1s", "repeat_interval": "2s"},
        "receivers": [{"name": "ailab", "webhook_configs": [hook]}],
    }
    (path := shared.folder / "alertmanager.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    options = [
        f"--config.file={path}",
        f"--storage.path={shared.folder}/alerts",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(
        [ALERTMANAGER, *options, "--cluster.listen-address="], stderr=subprocess.DEVNULL
    ) as process:
        try:
            sender = httpx.Client(
                base_url=f"http://{address}",
                transport=httpx.HTTPTransport(retries=7),
                timeout=60,
                trust_env=False,
            )
            alert = {"labels": {"alertname": "OllamaDown", "instance": "gpu-b:11434", "job": "ollama"}}
            sender.post("/api/v2/alerts", json=[alert]).raise_for_status()
            assert eventually(lambda: event_types(agent)) == [["service_down"]]
            sender.post(
                "/api/v2/alerts", json=[alert | {"endsAt": datetime.now(UTC).isoformat()}]
            ).raise_for_status()
            eventually(lambda: agent.get("/api/incidents?status=resolved&node=gpu-b").json()["total"])
            assert event_types(agent) == [["service_down", "recovered"]]

            # It resolves while it is silenced, which Alertmanager never tells, and then fires again.
            def send(**times):
                other = {"labels": {"alertname": "NginxDown", "instance": "nas:80", "job": "nginx"}}
                sender.post("/api/v2/alerts", json=[other | times]).raise_for_status()

            def statuses():
                return [each["status"] for each in agent.get("/api/incidents?node=nas").json()["incidents"]]

            send()
            eventually(statuses)
            silence = {
                "matchers": [{"name": "job", "value": "nginx", "isRegex": False}],
                "startsAt": datetime.now(UTC).isoformat(),
                "endsAt": "2199-01-01T00:00:00Z",
                "createdBy": "ada",
                "comment": "Working on it",
            }
            silenced = sender.post("/api/v2/silences", json=silence).json()["silenceID"]
            send(endsAt=datetime.now(UTC).isoformat())
            time.sleep(3)  # A few of its group's intervals.
            assert statuses() == ["open"]
            sender.delete(f"/api/v2/silence/{silenced}").raise_for_status()
            send(startsAt=datetime.now(UTC).isoformat())
            eventually(lambda: statuses() == ["open", "resolved"])
        finally:
            process.kill()
