"""Keeps released Python names working, from the table in _moved.toml.

An old path gives the very module that now has the new one. An old name is imported when it is first asked for.
"""

import sys
import tomllib
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
MODULES: dict[str, str] = _TABLE["modules"]
NAMES: dict[str, dict[str, str]] = _TABLE["names"]


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in MODULES:
            return ModuleSpec(name, _OldPath())
        if name in NAMES and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _WithOldNames(name, spec.origin)
            return spec
        return None


class _OldPath(Loader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MODULES[module.__name__])


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_look_up, module)
        # `import *` brought the old names too.
        public = [name for name in vars(module) if not name.startswith("_")]
        vars(module)["__all__"] = [*vars(module).get("__all__", public), *NAMES[module.__name__]]


def _look_up(module: ModuleType, name: str) -> Any:
    moved = NAMES[module.__name__]
    if name not in moved:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    path, _, today = moved[name].partition(":")
    return getattr(import_module(path or module.__name__), today or name)


sys.meta_path.insert(0, _Finder())
