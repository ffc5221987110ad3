import pytest


@pytest.fixture
def kuma(api, monitor):
    def beat(status, **fields):
        body = {
            "msg": "changed",
            "monitor": {"id": 3, "name": "Wiki", "type": "http", **fields},
            "heartbeat": {"status": status},
        }
        api(monitor).post("/api/hooks/uptime-kuma", body)

    return beat
