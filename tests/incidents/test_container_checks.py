"""The real engines are in the test host. Here the real helper runs a script that answers as one."""

import json

import pytest

from machine.probes.containers import container_state
from machine.probes.results import Outcome, Result


@pytest.fixture
def engine_answers(helper, folder):
    (helper.definitions / "containers.toml").unlink()
    program = folder / "docker"
    helper.define(f'[reads.inspect]\ncommands = ["docker inspect"]\npath = "{program}"\noperands = [".+"]')

    def answer(script):
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    return answer


@pytest.mark.parametrize(
    ("state", "result", "words"),
    [
        ({"Status": "running", "Health": None}, Result.UP, ""),
        ({"Status": "running", "Health": {"Status": "unhealthy"}}, Result.DEGRADED, "unhealthy"),
        ({"Status": "running", "Health": {"Status": "starting"}}, Result.STARTING, "is starting"),
        ({"Status": "restarting", "ExitCode": 1}, Result.DOWN, "restarting (exit code 1)"),
        ({"Status": "exited", "ExitCode": 137, "OOMKilled": True}, Result.DOWN, "out of memory"),
    ],
)
def test_a_containers_state(engine_answers, state, result, words):
    engine_answers(f"echo '{json.dumps([{'State': state}])}'")
    found = container_state("web", 20)
    assert found.result is result
    assert words in found.detail


def test_a_missing_container_is_down_and_a_silent_engine_is_not(engine_answers):
    engine_answers("echo 'Error: No such container: web' >&2; exit 1")
    assert container_state("web", 20) == Outcome(Result.DOWN, "There is no container web")
    engine_answers("echo 'Cannot connect to the Docker daemon' >&2; exit 1")
    assert container_state("web", 20).result is Result.UNKNOWN


def test_without_a_helper_the_check_says_how_to_get_one():
    assert "./scripts/install" in container_state("web", 20).detail
