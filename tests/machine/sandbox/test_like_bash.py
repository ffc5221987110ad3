"""For generated lines that the policy allows, the sandbox and bash agree."""

import os
import shlex
import shutil
import subprocess

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from machine.node import this_node
from machine.policy.planner import make_plan

pytestmark = [
    pytest.mark.sandbox,
    pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed"),
]

FILES = {
    "a.log": "uno\ndos\n",
    "B.log": "x y\n",
    "año 1.txt": "ñ\n",
    ".hidden": "h\n",
    "sub/c.log": "dos\n",
    "[x]": "b\n",
}
NAMES = [
    "a.log",
    "B.log",
    "'año 1.txt'",
    "año\\ 1.txt",
    "missing",
    "sub/c.log",
    "./sub/../a.log",
    "out",
    "c.log",
]
GLOBS = [
    "*.log",
    "*",
    "?.log",
    "[aB].*",
    "[!a]*",
    "[^a].log",
    "*/",
    "*/*",
    ".*",
    "a*'.log'",
    "'*'",
    "[[:upper:]]*",
    "\\[x]*",
]
PARTS = [
    "a",
    "ñ",
    "''",
    '""',
    "' '",
    '"a b"',
    "\\ ",
    "\\$x",
    "'$x'",
    '"\\$"',
    '"\\\\"',
    '"\\n"',
    "'\\'",
    "a#b",
    "{}",
    "=",
    "%",
]
PARTS += ["\\\n", "\\'", '"\'"', "$'a\\tb'", "'|'", '";"', "\\>", "2", "-n", "!", "[", "]", "'\n'", "x$"]

files = st.lists(st.sampled_from(NAMES + GLOBS), min_size=1, max_size=2).map(" ".join)
texts = st.lists(st.lists(st.sampled_from(PARTS), min_size=1, max_size=3).map("".join), max_size=3).map(
    " ".join
)
filters = st.sampled_from(
    ["cat", "cat -n", "head -n1", "tail -1", "wc -l", "grep o", "grep -c dos", "grep -qv x"]
)
redirects = st.sampled_from([""] * 6 + [" 2>&1", " 2>/dev/null", " >&2", " 2>&1 >/dev/null", " &>/dev/null"])
first = st.one_of(
    st.builds("echo {}".format, texts | files),
    st.builds("{} {}".format, filters | st.sampled_from(["ls", "ls -d"]), files),
    st.builds("{} <<< {}".format, filters, st.sampled_from(PARTS[:8])),
    st.sampled_from(["pwd", "ls", "ls -A", "uname", "find sub -name '*.log'", "LC_ALL=C wc -m <<< ñ"]),
)


@st.composite
def pipelines(draw):
    stages = [draw(first) + draw(redirects), *draw(st.lists(filters, max_size=2))]
    line = draw(st.sampled_from([" | ", "|", " |& ", " |\n"])).join(stages)
    # Only a lone stage writes, since in a pipeline the others would race with it.
    return line + draw(st.sampled_from(["", "", " > out", " >> out"])) if len(stages) == 1 else line


@st.composite
def lines(draw, depth=0):
    parts = pipelines() | pipelines() | st.sampled_from(["cd sub", "cd ..", "cd missing", "cd ./s*"])
    if not depth:
        parts |= lines(depth=1).map(lambda inner: f"bash -c {shlex.quote(inner)}")
    line = draw(parts)
    for _ in range(draw(st.integers(0, 3 - 2 * depth))):
        line += draw(st.sampled_from(["; ", " && ", " || ", "\n", " # note\n", "&&"])) + draw(parts)
    return line


VALUES = [
    "a.log",
    "'a.log B.log'",
    "''",
    "' a  b '",
    "'*.log'",
    "sub/c.log",
    '"$A"x',
    "$B",
    "'año 1.txt'",
    "*",
]
USES = [
    "$A",
    '"$A"',
    "${A}",
    '"x${B}y"',
    "x$B",
    "$A$B",
    "${C:-a.log}",
    '"${A:-z}"',
    "${A%.log}",
    '"${B##*/}"',
    "'$A'",
]
uses = st.lists(st.sampled_from(USES), min_size=1, max_size=2).map(" ".join)
statements = st.one_of(
    # Under pipefail, a reader that leaves early makes the exit code a race.
    pipelines().filter(lambda line: "head" not in line and "-q" not in line),
    st.builds("{}={}".format, st.sampled_from("AB"), st.sampled_from(VALUES)),
    st.builds("{} {}".format, st.sampled_from(["echo", "cat", "ls -d"]), uses),
    st.builds("[ {} {} ]".format, st.sampled_from(["-f", "-d", "-n", "-z", "! -e"]), st.sampled_from(USES)),
    st.builds("[[ -f {0} && {0} != 'B.log' ]]".format, st.sampled_from(USES)),
    st.sampled_from(
        ["true", "false", "false", ":", ": > out", "echo $?", 'echo "rc=$?"', "test $? -eq 0", "cd sub"]
    ),
    st.sampled_from(
        ["set -e", "set +e", "set -o pipefail", "exit", "exit 3", "false | true", "cat missing | cat"]
    ),
    st.sampled_from(["command -v true absent", "command -v absent", "export LC_ALL=C", "shopt -s nullglob"]),
)


@st.composite
def scripts(draw, depth=0, in_loop=False):
    def inner(in_loop=in_loop):
        return draw(scripts(depth + 1, in_loop))

    def statement():
        match draw(st.integers(0, 13 if depth < 2 else 6)):
            case 6 if in_loop:
                return draw(st.sampled_from(["break", "continue"]))
            case 7:
                return f"if {inner()}; then {inner()}; fi"
            case 8:
                return f"if {inner()}\nthen {inner()}\nelif {inner()}; then {inner()}; else {inner()}; fi"
            case 9:
                loop = f"for A in {draw(files | uses)}; do {inner(True)}; done"
                return loop + draw(st.sampled_from(["", " | cat -n"]))
            case 10:
                return f"{{ {inner()}; }}" + draw(st.sampled_from(["", " 2>&1", " >> log", " | tail -1"]))
            case 11:
                return draw(st.sampled_from(["( ", "cat a.log | ( wc -l; "])) + f"{inner(False)} )"
            case 12:
                return f"bash -c {shlex.quote('A=a; B=b; ' + inner(False))}"
            case 13:
                return f"! {draw(statements)}"
        return draw(statements)

    line = statement()
    for _ in range(draw(st.integers(0, 3 - depth))):
        line += draw(st.sampled_from(["; ", "\n", " && ", " || "])) + statement()
    preamble = draw(st.sampled_from(["", "set -e\n", "set -euo pipefail\n"])) + "A=a.log B='x y'\n"
    return line if depth else preamble + line


def reset(workspace):
    for entry in workspace.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    (workspace / "sub").mkdir()
    for name, text in FILES.items():
        (workspace / name).write_text(text)
    for path in workspace.rglob("*"):
        os.chown(path, workspace.stat().st_uid, -1)


def contents(workspace):
    return {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()}


@settings(max_examples=int(os.environ.get("AILAB_TEST_EXAMPLES", 120)))
@given(lines())
@example("cat <<'E' | wc -l; cat <<-F\n$a\n`b`\nE\n\tc\n\tF\necho end")
@example("cat > new.log <<'E'\nx\nE\ncat *.log")
@example("ec\\\nho a > out b; cat out")
@example("cd missing; pwd; cd missing || pwd; cd sub && pwd")
@example("cat < missing || wc -l < a.log")
def test_output_exit_code_and_files_equal_bashs(execute, workspace, line):
    compare(execute, workspace, line)


@settings(max_examples=int(os.environ.get("AILAB_TEST_EXAMPLES", 150)))
@given(scripts())
@example("set -e; { false; echo a; } || echo b; (false; echo c); echo d")
@example(
    "set -e; if false; then :; fi; ! true; false && true; { false && true; }; echo alive; false; echo dead"
)
@example("for a in 1 2; do for b in x y; do [ $b = y ] && continue; echo $a$b; done; done")
@example("IFS=$'\\n\\t'; A='a b'; for x in $A; do echo \"[$x]\"; done")
@example("A=1; readonly A=5 B=$A; echo $B")
@example("for x in; do echo never; done; { echo a; echo b >&2; } > out 2>&1; cat out")
@example('if ! cd missing; then pwd; fi; (cd sub; pwd); pwd; X=a; X+=b; cat <<< "$X"')
def test_scripts_do_what_they_do_in_bash(execute, workspace, line):
    compare(execute, workspace, line)


def compare(execute, workspace, line):
    reset(workspace)
    assume(make_plan(line, this_node.policy()).allowed)
    code, output, _ = execute(line)
    written = contents(workspace)
    reset(workspace)
    environment = {"LANG": "C.UTF-8", "PATH": "/usr/bin:/bin"}
    bash = subprocess.run(
        ["bash", "-c", line], cwd=workspace, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    assert (output, code, written) == (bash.stdout.decode(), bash.returncode, contents(workspace))
