import pkgutil
import re
from pathlib import Path

from django.apps import apps

from tests.released import released_code


def listed_in(checkout):
    """Each row of the manual's table has modules, and then their names in the same order."""
    section = (
        (Path(checkout) / "docs/architecture.md").read_text().split("## Python names")[1].split("\n## ")[0]
    )
    for modules, names in re.findall(r"(?m)^\| (`.+`) \| (.+) \|$", section):
        for module, own in zip(re.findall("`(.+?)`", modules), names.split(";"), strict=True):
            yield from (f"{module}:{name}" for name in re.findall("`(.+?)`", own))


def test_the_names_that_a_manual_has_listed_still_work(folder):
    listed = {*listed_in(released_code(folder, "0.2.0")), *listed_in(Path(__file__).parents[2])}
    assert {"governance.admission:Draft", "modes.queries:read_mode"} < listed
    assert [name for name in listed if not callable(pkgutil.resolve_name(name))] == []


def test_each_model_is_in_its_app_s_models():
    ours = [each for each in apps.get_models() if each.__module__.startswith(("governance", "incidents"))]
    assert [
        each for each in ours if getattr(each._meta.app_config.models_module, each.__name__) is not each
    ] == []
