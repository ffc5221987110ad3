"""Keeps released import paths working. An old path gives the very module that now has the new one."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MODULES = {
    "governance.node": "governance.nodes.this_node",
    "governance.planning": "governance.nodes.planning",
    "governance.presence": "governance.nodes.presence",
}


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MODULES[module.__name__])


sys.meta_path.append(_Finder())
