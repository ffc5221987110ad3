"""Lists the public Python names of a source tree, one a line, with the arguments of what can be called."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

PACKAGES = ("ailab", "governance", "incidents", "memory", "modes")


def public_names(root: Path) -> Iterator[str]:
    for path in sorted(path for package in PACKAGES for path in (root / package).rglob("*.py")):
        parts = [part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"]
        if "migrations" not in parts and not any(part.startswith("_") for part in parts):
            yield (module := ".".join(parts))
            body = ast.parse(path.read_bytes()).body
            yield from (f"{module}:{name}" for name in (*_defined_in(body), *_offered_by(body, root)))


def _offered_by(body: list[ast.stmt], root: Path) -> Iterator[str]:
    """What a package imports from its own modules, and lists in `__all__`."""
    listed = next((node.value for node in body if ast.unparse(node).startswith("__all__ =")), None)
    offered = ast.literal_eval(listed) if listed else []
    for node in body:
        if isinstance(node, ast.ImportFrom) and (names := {each.name for each in node.names} & set(offered)):
            source = ast.parse((root / f"{node.module.replace('.', '/')}.py").read_bytes())
            yield from (each for each in _defined_in(source.body) if re.split(r"[.(]", each)[0] in names)


def _defined_in(body: list[ast.stmt]) -> Iterator[str]:
    for node in body:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) if name[0] != "_" or name == "__init__":
                yield f"{name}({_arguments(node.args)})"
            case ast.ClassDef(name) if name[0] != "_" and name != "Meta":  # Django consumes a Meta.
                yield name
                yield from (f"{name}.{member}" for member in _defined_in(node.body))
            case ast.Assign(targets):
                yield from _assigned(targets)
            case ast.AnnAssign(target):
                yield from _assigned([target])


def _assigned(targets: list[ast.expr]) -> Iterator[str]:
    for target in targets:
        match target:
            case ast.Name(name) if name[0] != "_":
                yield name
            case ast.Tuple(inner):
                yield from _assigned(inner)


def _arguments(arguments: ast.arguments) -> str:
    """Without annotations, and with `...` for each default."""
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    arguments.defaults = [ast.Constant(...) for _ in arguments.defaults]
    arguments.kw_defaults = [default and ast.Constant(...) for default in arguments.kw_defaults]
    return ast.unparse(arguments)
