"""The test host has real units. Here nothing is asked of systemd or of an engine, so only names count."""

import pytest

from machine.setup import reach


@pytest.fixture(autouse=True)
def nothing_is_asked(monkeypatch):
    monkeypatch.setattr(reach, "ask", lambda *command: "")


@pytest.mark.parametrize(
    "name",
    "docker containerd dnsmasq pihole-FTL AdGuardHome shorewall gluetun iscsid lxcfs watchdog-mux ssh".split(),
)
def test_a_service_that_others_need_is_known_by_its_name(name):
    assert reach.of_steps([["systemctl", "restart", f"{name}.service"]])


@pytest.mark.parametrize("name", ["nginx", "postgresql", "jellyfin", "ollama", "redis-server", "php8.4-fpm"])
def test_an_ordinary_one_stops_nothing_else(name):
    assert reach.of_steps([["systemctl", "restart", f"{name}.service"]]) == []


def test_so_is_a_container():
    assert reach.of_steps([["docker", "restart", "media-gluetun-1"]]) == [reach.THE_WAY_IN]
