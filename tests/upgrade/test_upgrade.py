"""What a release stored, and what it promised, must hold in every later one. Never edit these fixtures."""

import json
import tarfile
from pathlib import Path

import pytest

from testbed.installation import Installation

HERE = Path(__file__).parent
RELEASES = sorted(path.name for path in HERE.iterdir() if path.name[0].isdigit())


def is_within(old, new):
    if isinstance(old, dict):
        return isinstance(new, dict) and all(
            name in new and is_within(value, new[name]) for name, value in old.items()
        )
    if isinstance(old, list):
        return isinstance(new, list) and all(any(is_within(each, other) for other in new) for each in old)
    return old == new


@pytest.mark.parametrize("source", ["state.tar.gz", pytest.param("backup.zip", marks=pytest.mark.postgresql)])
@pytest.mark.parametrize("release", RELEASES)
def test_a_releases_data_opens_whole(folder, release, source):
    with Installation(folder, embedded=source != "backup.zip") as installation:
        if source == "backup.zip":
            assert installation.ailab("restore", HERE / release / source).returncode == 0
        else:
            with tarfile.open(HERE / release / source) as archive:
                archive.extractall(installation.home)
        recorded = json.loads((HERE / release / "answers.json").read_text(encoding="utf-8"))
        client = installation.start(command="web").client(recorded["token"])
        for path, answer in recorded["answers"].items():
            assert is_within(answer, json.loads(client.get(path).text)), path
        assert installation.ailab("audit", "verify", "--head", recorded["head"]).returncode == 0


def promises(schema):
    """Every route, parameter, field and choice, and apart from them the ones that a request must hold."""
    found, required = set(), set()

    def walk(node, where, *, is_request):
        node = schema["components"]["schemas"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        found.update(f"{where} = {choice}" for choice in node.get("enum", []))
        found.update([f"{where} is {node['type']}"] if "type" in node else [])
        required.update(f"{where}.{name}" for name in node.get("required", []) if is_request)
        for name, child in node.get("properties", {}).items():
            found.add(f"{where}.{name}")
            walk(child, f"{where}.{name}", is_request=is_request)
        for child in (*node.get("allOf", []), *node.get("oneOf", []), *filter(None, [node.get("items")])):
            walk(child, where, is_request=is_request)

    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            found.add(route := f"{method} {path}")
            parameters = {each["name"]: each for each in operation.get("parameters", [])}
            query = {"properties": {name: each["schema"] for name, each in parameters.items()}}
            walk(
                query | {"required": [name for name in parameters if parameters[name].get("required")]},
                f"{route} query",
                is_request=True,
            )
            for part, body in {"body": operation.get("requestBody", {}), **operation["responses"]}.items():
                for content in body.get("content", {}).values():
                    walk(content["schema"], f"{route} {part}", is_request=part == "body")
    return found, required


def breaks(old, new):
    (was, needed), (now, needs) = promises(old), promises(new)
    return (was - now) | {name for name in needs - needed if " ".join(name.split()[:2]) in was}


@pytest.mark.parametrize("release", RELEASES)
def test_no_route_or_field_is_removed(api, bot, release):
    released = json.loads((HERE / release / "openapi.json").read_text(encoding="utf-8"))
    current = api(bot).get("/api/schema?format=json").json()
    assert breaks(released, current) == set()
    del current["paths"]["/api/mode"], current["components"]["schemas"]["Result"]["properties"]["output"]
    assert {"get /api/mode", "get /api/commands/{id} 200.result.output"} <= breaks(released, current)
