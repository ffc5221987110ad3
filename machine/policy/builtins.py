"""The commands that start no program. The runner does them itself."""

import re
from collections.abc import Sequence

from machine.policy.verdict import Refusal, would_work

# The planner does what these ask, and leaves a `:` in the plan.
DECLARATIONS = ("export", "readonly", "shopt")
CHANGE_THE_SHELL = ("set", "exit", "break", "continue", *DECLARATIONS)
# In their arguments, `$?` can decide nothing that the approver did not see.
SHOW_STATUS = ("echo", "printf", "exit", "test", "[")

_NAMES = r"(?: \w[\w.+-]*)+"
# What may follow each, and an example.
_FORMS = {
    ":": (".*", ":"),
    "true": (".*", "true"),
    "false": (".*", "false"),
    "set": (
        r"(?: [-+][euxE]+| [-+][euxE]*o (?:pipefail|errexit|nounset|xtrace|errtrace))+",
        "set -euo pipefail",
    ),
    "exit": (r"(?: \d{1,3}| \$\?)?", "exit 1"),
    "break": ("", "break"),
    "continue": ("", "continue"),
    "command": (rf" -v{_NAMES}", "command -v nginx"),
    "type": (rf" -P{_NAMES}", "command -v nginx"),
}


def is_builtin(argv: Sequence[str]) -> bool:
    """`command PROGRAM` runs a program, and is forbidden."""
    return argv[0] in _FORMS and (argv[0] != "command" or "-v" in argv[1:2])


def check_builtin(argv: Sequence[str]) -> None:
    form, example = _FORMS[argv[0]]
    arguments = "".join(f" {word.replace(' ', '/')}" for word in argv[1:])
    if not re.fullmatch(form, arguments, re.ASCII | re.DOTALL):
        raise Refusal(" ".join(argv), "is a form that is not understood", would_work(example))


def options_set(arguments: Sequence[str]) -> dict[str, bool]:
    """What a checked `set` turns on and off. -u needs nothing, since an unset variable is refused."""
    changes, on = dict[str, bool](), True
    for word in arguments:
        if word[0] in "-+":
            on = word[0] == "-"
            changes |= {"errexit": on} if "e" in word else {}
        else:
            changes[word] = on
    return changes
