"""`zgrep` is a shell script, so the plan holds what it would run: gzip and grep, for each file."""

from dataclasses import replace

from machine.policy.arguments import read_arguments
from machine.policy.judge import Policy
from machine.policy.keywords import literal
from machine.policy.parser import Command
from machine.policy.plan import Link
from machine.policy.verdict import Refusal


def as_pipelines(command: Command, arguments: list[str], policy: Policy) -> list[Command]:
    rule = policy.rules["grep"]
    call = read_arguments("zgrep", rule, arguments)
    if used := (rule.recursive | {"-f", "--file", "--exclude-from"}).intersection(call.options):
        raise Refusal(f"zgrep {min(used)}", "is not supported", "Name the files, or use a pattern.")
    options = arguments[::-1]
    for name in call.reads:
        options.remove(name)
    named = len(call.reads) > 1 and {"-h", "--no-filename"}.isdisjoint(call.options)
    commands = [replace(command, keyword="any", words=[], assignments=[], assigned=[])]
    for name in call.reads or ["-"]:
        grep = ["grep", *(["-H"] if named else []), f"--label={name}", *reversed(options)]
        commands.append(Command(Link.THEN, words=list(map(literal, ["gzip", "-cdfq", "--", name]))))
        commands.append(Command(Link.PIPE, command.assignments, list(map(literal, grep))))
    return [*commands, Command(Link.THEN, keyword="}")]
