"""Every Python name of every release can still be imported, and called as it was."""

import subprocess
import sys
from dataclasses import MISSING, fields, is_dataclass
from importlib import import_module
from inspect import Parameter, getattr_static, signature
from pathlib import Path

import pytest

from ailab._moved import MODULES, NAMES

# Where a class keeps fields that are no attributes of it.
DECLARED = ("__annotations__", "_declared_fields", "declared_fields", "declared_filters")
FROZEN = sorted(Path(__file__).parent.glob("*/names.txt"))


def find(line):
    path, _, name = line.partition("(")[0].partition(":")
    found = import_module(path)
    for part in filter(None, name.split(".")):
        if not isinstance(found, type):
            found = getattr(found, part)
        elif any(part in vars(each).get(table, ()) for each in found.__mro__ for table in DECLARED):
            return None
        else:
            found = getattr_static(found, part)
    return found


def check_calls(function, arguments):
    """The shortest call, the longest by position and the longest by name all mean what they meant."""
    released = signature(eval(f"lambda {arguments}: None")).parameters.values()
    function = getattr(function, "__func__", function)
    if not callable(function):  # A property.
        return
    today = signature(function)
    positional = [each.name for each in released if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    named = {each.name: each for each in released if each.kind is Parameter.KEYWORD_ONLY}
    needed = {each.name for each in released if each.default is Parameter.empty}

    today.bind(*(name for name in positional if name in needed), **dict.fromkeys(needed & set(named)))
    bound = today.bind(*positional, **named).arguments
    if renamed := [name for name in positional if bound.get(name, ...) != name]:
        raise TypeError(f"{renamed} moved, or were renamed")


def broken(lines):
    for line in lines:
        try:
            found = find(line)
            if line.endswith(")"):
                check_calls(found, line.partition("(")[2][:-1])
        except (AttributeError, ImportError, TypeError) as error:
            yield f"{line}: {error}"


def moved_fields(lines):
    """A dataclass is called with its fields, so the released ones come first, and a new one has a default."""
    for line in lines:
        if "(" not in line and isinstance(kind := find(line), type) and is_dataclass(kind):
            members = [each.removeprefix(f"{line}.") for each in lines if each.startswith(f"{line}.")]
            own = [each for each in fields(kind) if each.init and each.name in kind.__annotations__]
            released = [
                name for name in members if name in kind.__annotations__ and name in kind.__match_args__
            ]
            in_order = [each.name for each in own if not each.kw_only][: len(released)] == released
            needed = {
                each.name for each in own if each.default is MISSING and each.default_factory is MISSING
            }
            if not in_order or needed - set(members):
                yield line


@pytest.mark.parametrize("frozen", FROZEN, ids=lambda path: path.parent.name)
def test_every_released_name_and_argument_works(frozen):
    lines = frozen.read_text().splitlines()
    assert len(lines) > 1000
    assert list(broken(lines)) == []
    assert list(moved_fields(lines)) == []


@pytest.mark.parametrize(
    "line",
    [
        "ailab.core.nowhere",
        "ailab.core.doorbell:knock",
        "ailab.core.doorbell:ring(task, *args)",
        "ailab.core.doorbell:ring(name, *args, queue)",
        "ailab.core.doorbell:ring(task, *args, queue, delay=...)",
        "ailab.core.followers:Followers.pause(self)",
    ],
)
def test_a_break_would_be_noticed(line):
    assert len(list(broken([line]))) == 1


@pytest.mark.parametrize(("old", "new"), MODULES.items())
def test_an_old_path_gives_the_very_module(old, new):
    assert import_module(old) is import_module(new)


@pytest.mark.parametrize("path", NAMES)
def test_a_star_import_brings_the_old_names(path):
    exec(f"from {path} import *", imported := {})
    assert set(NAMES[path]) - set(imported) == set()


@pytest.mark.parametrize("package", sorted({path.partition(".")[0] for path in [*MODULES, *NAMES]}))
def test_any_package_can_be_the_first_import(package):
    probe = f"import sys, {package}; assert 'ailab._moved' in sys.modules"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0


def test_the_table_holds_only_released_names():
    released = {
        line.partition("(")[0].partition(":") for path in FROZEN for line in path.read_text().split("\n")
    }
    today = {(MODULES.get(path, path), name) for path, _, name in released}
    assert set(MODULES) - {path for path, _, _ in released} == set()
    assert {(path, name) for path, names in NAMES.items() for name in names} - today == set()
