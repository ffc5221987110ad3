from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

PINS = (Path(__file__).parents[2] / "requirements-dev.txt").read_text().split()


@pytest.mark.parametrize("python", ["3.11.2", "3.13.5"], ids=["Debian 12", "Debian 13"])
def test_every_pin_can_be_installed_on_debians_python(python):
    pinned = [each for each in distributions() if f"{canonicalize_name(each.name)}=={each.version}" in PINS]
    needs = {each.name: SpecifierSet(each.metadata.get("Requires-Python", "")) for each in pinned}
    assert "Django" in needs
    assert {name: need for name, need in needs.items() if python not in need} == {}
