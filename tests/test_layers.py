import tomllib
from pathlib import Path

import grimp

LINTER = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["tool"]["importlinter"]


def test_every_module_is_in_a_layer():
    [contract] = [each for each in LINTER["contracts"] if each["type"] == "layers"]
    layers = [name for row in contract["layers"] for name in row.split(" | ")]
    modules = grimp.build_graph(*LINTER["root_packages"], cache_dir=None).modules
    placed = {each for each in modules if any(f"{each}.".startswith(f"{layer}.") for layer in layers)}
    assert modules - placed == {"ailab", "machine"}
