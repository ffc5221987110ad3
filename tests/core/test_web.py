"""One way in for every route: its host, its token, and how much a stranger may send."""

import socket
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import pytest

from ailab.core.config.values import Config
from ailab.core.errors import Misconfigured
from ailab.core.models import Token, User
from ailab.core.web import turns
from ailab.core.web.turns import FOR_ONE_CALLER
from governance import actions
from governance.api import waiting
from testbed.installation import eventually

ROUTES = ["/v1/chat/completions", "/mcp", "/api/hooks/alertmanager", "/admin/login/"]


def connect(served):
    return socket.create_connection(("127.0.0.1", urlsplit(served).port), timeout=20)


@pytest.mark.parametrize("path", ROUTES)
@pytest.mark.parametrize(
    "start",
    [b"Content-Length: 20000000\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + bytes(70_000)],
    ids=["declared", "chunked"],
)
def test_a_strangers_large_body_is_refused_before_it_is_read(served, path, start):
    with connect(served) as link:
        link.sendall(
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer guess\r\n".encode() + start
        )
        assert link.recv(12) == b"HTTP/1.1 401"


@pytest.mark.parametrize("path", ROUTES)
def test_every_route_answers_to_the_same_hosts(served, settings, folder, bot, token_of, path):
    settings.ALLOWED_HOSTS = Config.load(
        {"AILAB_HOME": str(folder), "AILAB_ALLOWED_HOSTS": "ailab"}
    ).allowed_hosts

    def is_refused(host):
        headers = {"Host": f"{host}:8084", "Authorization": f"Bearer {token_of(bot)}"}
        answer = httpx.post(served + path, json={}, headers=headers, timeout=60)
        return answer.status_code == 421 or "AILAB_ALLOWED_HOSTS" in answer.text

    assert not is_refused("ailab")
    assert not is_refused("host.docker.internal")
    assert is_refused("elsewhere.example")


def test_allowed_hosts_as_people_type_them(folder):
    def hosts(text):
        return Config.load({"AILAB_HOME": str(folder), "AILAB_ALLOWED_HOSTS": text}).allowed_hosts[-3:]

    assert hosts(" NAS.lan:8084, https://lab.example/ ,fd00::1,") == ["nas.lan", "lab.example", "[fd00::1]"]
    for wrong in ("*", "*.lan", ".lan", "two words"):
        with pytest.raises(Misconfigured, match="AILAB_ALLOWED_HOSTS"):
            hosts(wrong)


def test_an_unaudited_change_counts_at_once(served, bot, token_of):
    with httpx.Client(base_url=served, headers={"Authorization": f"Bearer {token_of(bot)}"}) as client:
        assert client.get("/v1/models").status_code == 200
        User.groups.through.objects.all().delete()
        assert client.get("/v1/models").status_code == 403
        Token.objects.all().delete()
        assert client.get("/v1/models").json()["error"]["type"] == "authentication_error"


def test_a_static_file_is_served(served):
    answer = httpx.get(f"{served}/static/ailab/theme.css")
    assert answer.headers["content-type"].startswith("text/css")
    assert ".badge" in answer.text


def test_agents_wait_without_a_thread_each_and_wake_when_it_ends(served, ada, bot, token_of, propose):
    proposal, token, before = propose(), token_of(bot), threading.active_count()
    request = f"GET /api/commands/{proposal.pk}?wait=55 HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}"
    with ExitStack() as stack:
        links = [stack.enter_context(connect(served)) for _ in range(60)]
        for link in links:
            link.sendall(f"{request}\r\nConnection: close\r\n\r\n".encode())
        eventually(lambda: sum(len(room.waiters) for room in waiting._rooms.values()) == 60)
        assert threading.active_count() - before <= 2 * FOR_ONE_CALLER + 2
        links.pop().close()
        eventually(lambda: sum(len(room.waiters) for room in waiting._rooms.values()) == 59)
        actions.reject(proposal, actor=ada, reason="Not now")
        for link in links:
            with link.makefile("rb") as answer:
                assert b"Not now" in answer.read()


def test_deciding_goes_on_while_every_other_thread_is_stuck(served, ada, token_of, propose):
    stuck = threading.Event()
    try:
        for _ in range(turns.THREADS):
            turns._others.submit(stuck.wait)
        headers = {"Authorization": f"Bearer {token_of(ada)}"}
        assert (
            httpx.post(
                f"{served}/api/commands/reject?id={propose().pk}", headers=headers, timeout=20
            ).status_code
            == 200
        )
    finally:
        stuck.set()
