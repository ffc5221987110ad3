"""Reads policy files, and proves each rule against its own examples."""

import hashlib
import os
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from ailab.core.errors import Misconfigured
from governance.policy.forbidden import why_forbidden
from governance.policy.judge import Policy
from governance.policy.planner import make_plan
from governance.policy.roots import Roots, resolve
from governance.policy.rules import Kind, PolicyFile, Rule

BASE = Path(__file__).with_name("execute-v1.toml")
PACKS = {path.stem: path for path in sorted(Path(__file__).with_name("packs").glob("*.toml"))}
# Examples are judged here, so that no file in the real workspace can make one fail.
EMPTY_WORKSPACE = "/nonexistent/workspace"


def load_policy(
    roots: Roots, *, packs: Sequence[str] = (), files: Sequence[Path] = (), confined: bool = True
) -> Policy:
    if unknown := set(packs) - set(PACKS):
        raise Misconfigured(f"AILAB_POLICY_PACKS names {min(unknown)!r}. The packs are: {', '.join(PACKS)}.")
    rules: dict[str, Rule] = {}
    fingerprint = hashlib.sha256()
    for path in [BASE, *(PACKS[name] for name in sorted(set(packs))), *files]:
        content, parsed = read(path)
        fingerprint.update(content)
        extra = tuple(resolve(root, "/") for root in parsed.read_roots)
        roots = replace(roots, read_only=tuple(dict.fromkeys(roots.read_only + extra)))
        trial = Policy({**rules, **parsed.rules}, replace(roots, workspace=EMPTY_WORKSPACE))
        for name, rule in parsed.rules.items():
            problems = [
                *(overreach(name, rule, rules) if path in files else ()),
                *failed_examples(rule, trial),
            ]
            if problems:
                raise Misconfigured(f"{path}: the rule for {name} {problems[0]}")
        rules |= parsed.rules
    fingerprint.update(os.fsencode("\n".join(roots.all)))
    available = {name: pack for pack in PACKS.keys() - set(packs) for name in read(PACKS[pack])[1].rules}
    return Policy(rules, roots, f"execute-v1+{fingerprint.hexdigest()[:12]}", confined, available)


def read(path: Path) -> tuple[bytes, PolicyFile]:
    try:
        content = path.read_bytes()
        return content, PolicyFile.model_validate(tomllib.loads(content.decode("utf-8-sig")))
    except ValidationError as error:
        first = error.errors()[0]
        raise Misconfigured(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    except (OSError, ValueError) as error:
        raise Misconfigured(f"{path} cannot be read as TOML: {error}.") from error


def overreach(name: str, rule: Rule, earlier: dict[str, Rule]) -> Iterator[str]:
    """What an operator's rule may not do."""
    for program in (name, *(Path(path).name for path in filter(None, [rule.path]))):
        if cause := why_forbidden(program):
            yield f"cannot lift the forbidden list: {program} {cause}. Remove the rule."
        if program in earlier or program == "cd":
            yield f"would replace the rule that {program} already has. Remove it."
    if rule.grants.sockets or Kind.HEALTH_URL in rule.kinds or rule.syntax == "python":
        yield "asks for a socket or a script, which only built-in rules get. Remove that."


def failed_examples(rule: Rule, policy: Policy) -> Iterator[str]:
    for line in rule.allow:
        if not (verdict := make_plan(line, policy, dry_run=True)).allowed:
            yield f"refuses its own example {line!r}: {verdict.reason}"
    for line in rule.refuse:
        if make_plan(line, policy, dry_run=True).allowed:
            yield f"allows {line!r}, which it must refuse."
