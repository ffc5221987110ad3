import pytest

from ailab.core.config.values import Config
from ailab.core.errors import Misconfigured
from machine.node.joined.answers import answer
from machine.node.messages import Question
from testbed.stubs import serving


def test_a_node_sends_a_key_only_where_its_owner_has_listed(configure, monkeypatch, folder):
    for name in ("OLLAMA_KEY", "DATABASE_PASSWORD"):
        monkeypatch.setenv(name, f"the value of {name}")
    with (
        serving(lambda request: request.answer(200)) as listed,
        serving(lambda request: request.answer(200)) as other,
    ):
        asked = [
            ("OLLAMA_KEY", other.url),
            ("DATABASE_PASSWORD", listed.url),
            ("OLLAMA_KEY", f"{listed.url}/v1"),
        ]
        checks = [{"pk": 1, "kind": "http", "target": url, "key_variable": name} for name, url in asked]
        question = Question(id="1", kind="probe", body={"checks": checks})
        assert f"AILAB_PROBE_KEYS lists OLLAMA_KEY={listed.url}" in answer(question).body[-1]["detail"]
        configure(
            probe_keys=Config.load(
                {"AILAB_HOME": str(folder), "AILAB_PROBE_KEYS": f"OLLAMA_KEY={listed.url}/"}
            ).probe_keys
        )
        assert [each["result"] for each in answer(question).body] == ["x", "x", "u"]
    assert [each.headers["Authorization"] for each in listed.requests] == ["Bearer the value of OLLAMA_KEY"]
    assert other.requests == []


@pytest.mark.parametrize(
    "value", ["OLLAMA_KEY", "OLLAMA_KEY=nas:11434", "OLLAMA_KEY=http://nas/v1", "=http://nas"]
)
def test_a_bad_list_is_named(folder, value):
    with pytest.raises(Misconfigured, match="AILAB_PROBE_KEYS"):
        Config.load({"AILAB_HOME": str(folder), "AILAB_PROBE_KEYS": value})
