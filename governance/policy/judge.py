"""Judges one stage whose words are final. The planner asks first, and the runner asks again."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from governance.policy.arguments import Call, read_arguments
from governance.policy.forbidden import refuse_forbidden
from governance.policy.globs import refuse_links_out
from governance.policy.plan import NULL_DEVICE, Flow, Plan, Redirect, Stage
from governance.policy.roots import Roots, resolve, within
from governance.policy.rules import Grants, Rule
from governance.policy.verdict import Refusal, in_stage

PROGRAM_FOLDERS = ("/usr/bin", "/bin", "/usr/sbin", "/sbin", "/usr/local/bin", "/usr/local/sbin")
VARIABLE = re.compile(r"LANG|LANGUAGE|LC_[A-Z]+|TZ|COLUMNS|NO_COLOR")
VARIABLE_VALUE = re.compile(r"(?![/:])(?!.*\.\.)[\w./:@+-]*", re.ASCII)


@dataclass(frozen=True)
class Policy:
    rules: Mapping[str, Rule]
    roots: Roots
    version: str = ""
    # Whether the kernel will confine what runs.
    confined: bool = True
    # Programs of packs that are not enabled, each with its pack's name.
    available: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Access:
    """What the sandbox gives one stage."""

    grants: Grants = field(default_factory=Grants)
    ports: tuple[int, ...] = ()
    writes_workspace: bool = False
    # Of the files in the roots, it can open only those that its stage names.
    named_only: bool = False


@dataclass(frozen=True)
class Judgement:
    stage: Stage
    call: Call
    rule: Rule

    @property
    def access(self) -> Access:
        return Access(self.rule.grants, tuple(self.call.ports), bool(self.call.writes))


def judge(stage: Stage, policy: Policy, *, dry_run: bool) -> Judgement:
    """Check a stage, and return it with its program and its paths resolved."""
    roots, directory = policy.roots, stage.directory
    name, rule = find_rule(stage.argv, policy)
    program = locate(name, rule, stage.argv[1:], roots)
    call = read_arguments(name, rule, stage.argv[1:])
    if rule.syntax == "python":
        refuse_script(name, policy, dry_run)
    for variable, value in stage.environment:
        if not (VARIABLE.fullmatch(variable) and VARIABLE_VALUE.fullmatch(value)):
            fix = "Only a plain LANG, LC_*, TZ, COLUMNS or NO_COLOR can be set."
            raise Refusal(f"{variable}={value}", "could change what the program does", fix)
    named = [*call.reads, *filter(None, [call.script_file])]
    reads = [roots.readable(path, directory) for path in named if path != "-" or is_file_named_dash(stage)]
    if following := rule.follow_links.intersection(call.options):
        refuse_links_out(
            f"{name} {min(following)}", reads if call.names_start else [*reads, directory], roots
        )
    redirects = tuple(resolve_redirect(redirect, directory, roots) for redirect in stage.redirects)
    reads += [redirect.target for redirect in redirects if redirect.flow is Flow.READ]
    writes = [roots.writable(path, directory) for path in call.writes]
    writes += [redirect.target for redirect in redirects if redirect.writes_file]
    resolved = replace(stage, program=program, redirects=redirects, reads=files(reads), writes=files(writes))
    return Judgement(resolved, call, rule)


def is_file_named_dash(stage: Stage) -> bool:
    """`-` is standard input to most programs, but a file to `ls` and `find`."""
    return os.path.lexists(Path(stage.directory, "-"))


def files(paths: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(path for path in paths if path != NULL_DEVICE))


def find_rule(argv: Sequence[str], policy: Policy) -> tuple[str, Rule]:
    folder, slash, name = argv[0].rpartition("/")
    refuse_forbidden(name, argv[1:])
    if (rule := policy.rules.get(name)) is None:
        if pack := policy.available.get(name):
            fix = f"An operator can enable the {pack} pack."
        else:
            fix = f"It allows {', '.join(sorted(policy.rules))}. An operator can add a rule."
        raise Refusal(argv[0] or "''", "is not in the policy", fix)
    if slash and folder not in PROGRAM_FOLDERS and argv[0] != rule.path:
        raise Refusal(argv[0], f"is not the system's {name}", f"Write `{name}` alone.")
    return name, rule


def locate(name: str, rule: Rule, arguments: Sequence[str], roots: Roots) -> str:
    """The program's file. One that is not installed is allowed, and fails when it is run."""
    candidates = [*filter(None, [rule.path]), *(f"{folder}/{name}" for folder in PROGRAM_FOLDERS)]
    program = next(filter(os.path.isfile, candidates), candidates[0])
    real = resolve(program, "/")
    if within(real, roots.workspace):
        raise Refusal(name, "is a file that commands could rewrite", "Install it outside the workspace.")
    # A forbidden program keeps its nature under another name. Busybox and python3 are links by design.
    if Path(real).name not in (name, "busybox") and rule.syntax != "python":
        refuse_forbidden(Path(real).name, arguments)
    return program


def refuse_script(name: str, policy: Policy, dry_run: bool) -> None:
    if not policy.confined:
        fix = "Use the listed programs, or run AI-LAB where the kernel can confine commands."
        raise Refusal(name, "cannot run without the kernel's sandbox", fix)
    if not dry_run:
        raise Refusal(name, "runs only in a dry run", "Propose it again with `dry_run` set to true.")


def resolve_redirect(redirect: Redirect, directory: str, roots: Roots) -> Redirect:
    if redirect.flow in (Flow.COPY, Flow.TEXT):
        return redirect
    if redirect.target.rpartition("/")[2] in ("", ".", ".."):
        raise Refusal(redirect.target or "''", "is not the name of a file", "Redirect to or from a file.")
    check = roots.readable if redirect.flow is Flow.READ else roots.writable
    return replace(redirect, target=check(redirect.target, directory))


def recheck(plan: Plan, policy: Policy) -> list[Access]:
    """Judge a frozen plan against today's policy and files, and return each stage's access."""
    accesses = []
    for number, stage in enumerate(plan.stages, start=1):
        with in_stage(number):
            for directory in (stage.directory, *stage.argv[1:]) if stage.is_cd else (stage.directory,):
                if policy.roots.readable(directory, "/") != directory:
                    raise moved(directory)
            judgement = None if stage.is_cd else judge(stage, policy, dry_run=plan.dry_run)
            if judgement and judgement.stage != stage:
                raise moved(stage.argv[0])
        accesses.append(judgement.access if judgement else Access())
    return accesses


def moved(subject: str) -> Refusal:
    return Refusal(subject, "no longer leads to the files that the plan shows", "Propose it again.")
