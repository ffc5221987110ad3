import pytest

from ailab.core.config.values import Config
from ailab.core.errors import Misconfigured


def test_the_environment_wins_over_the_file(tmp_path):
    text = '\ufeffAILAB_LANGUAGE=es\r\n#\r\nexport AILAB_READ_ROOTS="/a, /b"\r\nAILAB_TIME_ZONE=UTC\r\n'
    (tmp_path / "ailab.env").write_bytes(text.encode())
    config = Config.load({"AILAB_HOME": str(tmp_path), "AILAB_TIME_ZONE": "Europe/Madrid"})
    assert config.language == "es"
    assert config.time_zone == "Europe/Madrid"
    assert list(map(str, config.read_roots)) == ["/a", "/b"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AILAB_SANDBOX", "none"),
        ("AILAB_TIME_ZONE", "Mars/Olympus"),
        ("AILAB_PUBLIC_URL", "nas:8084"),
        ("AILAB_PUBLIC_URL", "http://nas:port"),
        ("AILAB_PUBLIC_URL", "http://nas/ailab"),
        ("AILAB_WORKSPACE", "relative"),
        ("AILAB_PROPOSAL_TTL", "1d"),
        ("AILAB_DATABASE_URL", "mysql://u:hunter2@db/x"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, name, value):
    with pytest.raises(Misconfigured, match=name) as caught:
        Config.load({"AILAB_HOME": str(tmp_path), name: value})
    assert "hunter2" not in str(caught.value)


def test_the_secret_is_made_once_and_is_private(tmp_path):
    config = Config.load({"AILAB_HOME": str(tmp_path / "new")})
    assert config.secret_key() == config.secret_key()
    assert {path.stat().st_mode & 0o077 for path in (config.home, config.home / "secret_key")} == {0}


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ({}, "http://127.0.0.1:8084"),
        ({"AILAB_HOST": "192.0.2.20", "AILAB_PORT": "81"}, "http://192.0.2.20:81"),
        ({"AILAB_HOST": "2001:db8::1"}, "http://[2001:db8::1]:8084"),
        ({"AILAB_HOST": "0.0.0.0", "AILAB_PUBLIC_URL": "https://lab.example"}, "https://lab.example"),
    ],
)
def test_links_lead_to_the_address_that_it_listens_on(tmp_path, given, address):
    assert Config.load({"AILAB_HOME": str(tmp_path)} | given).base_url == address
