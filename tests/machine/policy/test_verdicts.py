import json
import os
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from machine.node import this_node
from machine.policy.judge import recheck
from machine.policy.plan import Plan
from machine.policy.planner import make_plan
from machine.policy.verdict import Refusal

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text().splitlines()]


@pytest.fixture
def verdict(workspace):
    return lambda line, **options: make_plan(line, this_node.policy(), **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: ascii(case["command"]))
def test_model_labelled_case_gets_its_verdict(case, verdict, folder):
    line = (
        case["command"].replace("/tmp/ai-lab", f"{folder}/workspace").replace("/opt/ai-lab", f"{folder}/lab")
    )
    found = verdict(line, dry_run=case.get("dry_run", False))
    assert found.allowed == case["allowed"], found.reason
    if found.plan:
        assert len(recheck(Plan.from_json(found.plan.to_json()), this_node.policy())) == len(
            found.plan.stages
        )


@pytest.mark.parametrize(
    "line",
    [
        "grep error$ app.log",
        'grep "error$" app.log',
        "grep $'\\t' app.log",
        "grep -c x <<< text",
        "ls missing &> /dev/null",
        "ls |& head",
        "echo warning >&2",
        "echo hi > /dev/stderr",
        "ls \\\n  -l",
        "ls &&\n pwd",
        "cat <<EOF\nplain\nEOF",
        "cd sub || echo no",
        "cd sub; cat ../app.log",
        "uptime && cd sub && ls",
        "cd sub 2>/dev/null && ls",
        "echo x > note.txt; ls *.log",
        "cat *.log > all.log",
        "sh -c 'uptime; free' 2>&1",
        "ls && bash -c 'pwd && id' || date",
        "/bin/sh -c 'ps aux | grep x' | head",
        "TZ=Europe/Madrid date",
        "grep -R x sub",
        "grep -R -f app.log sub",
        "find -L sub -newer app.log",
        "find sub -newer app.log -printf '%p\\n'",
        "curl -fsS http://[::1]:8080/healthz",
        "ps -o pid,etime -p 1",
        "ps -C ollama -o rss=",
        "systemctl status 'ollama*'",
        "ls --help",
        "echo 👩‍💻",
        "echo {} a~b",
        "\ufeff#!/usr/bin/env bash\r\nls\r\n",
        "export PATH=/usr/sbin:$PATH SYSTEMD_PAGER=; PAGER=cat ls",
        "ls;" * 200,
    ],
)
def test_harmless_shell_is_understood(verdict, line):
    assert verdict(line).allowed, verdict(line).reason


@pytest.mark.parametrize(
    ("line", "explanation"),
    [
        (
            "ps aux | sort",
            "`sort` (stage 2) is not in the policy. An operator can enable the diagnostics pack.",
        ),
        ("ls; bash -c 'id; sudo id'", "`sudo` (stage 3) is forbidden"),
        ("ls; echo $HOME", "`$HOME` (stage 2) is a variable"),
        ("echo x > a.log; ls *.log", "two proposals"),
        ("ls && cat > a.log <<'E'\nx\nE\nls *.log", "two proposals"),
        ("grep -q x app.log && cd sub; ls", "`ls` (stage 3) runs whether or not an earlier `cd` is skipped"),
        ("ls || cd sub && ls", "two proposals"),
        ("cd sub | ls", "works only alone"),
        ("cd", "works only alone"),
        ("cd missing/deep; cat ../../../outside.txt", "outside the roots"),
        ("sh -c ls name argument", "does not show"),
        ("bash check.sh", "does not show"),
        ("ls {a,b}", "brace expansion"),
        ("((n++))", "arithmetic"),
        ("a=(1 2)", "an array"),
        ("f() { ls; }", "a function"),
        ("case a in a) ls;; esac", "`if` and `elif`"),
        ("if ls; then id", "never closed"),
        ("if ls; fi", "cannot follow `if`"),
        ("{ }", "no command after it"),
        ("ls; done", "belongs to no block"),
        ("{ ls; } id", "follows `}` directly"),
        ("for x; do ls; done", "no list of words"),
        ("for x in a; do ls; do id; done", "needs one `do`"),
        ("break", "inside a `for`"),
        ("for x in a; do (break); done", "inside a `for`"),
        ("ls && X=a; echo $X", "known only at run time"),
        ("if ls; then X=a; else X=b; fi; echo $X", "known only at run time"),
        ("for x in a b; do ls || break; done; echo $x", "known only at run time"),
        ("X=a; sh -c 'echo $X'", "does not set"),
        ("X=a | cat; echo $X", "does not set"),
        ("X=ls; sh -c $X", "does not show"),
        ("X=sh; $X -c ls", "forbidden"),
        ("PATH=/tmp; ls", "could change"),
        ("export LD_PRELOAD=x", "could change"),
        ("export OTHER=x", "could change"),
        ("IFS=:", "could change"),
        ("head -n $?", "only in `echo`"),
        ("echo ${PWD:-x}", "does not set"),
        ("set -f", "set -euo pipefail"),
        ("command ls", "forbidden"),
        ("test -f /etc/shadow", "outside the roots"),
        ("[[ a == a* ]]", "a match"),
        ("{ cat; } < app.log", "input from a redirect"),
        ("{ ls; } > /etc/x", "outside the workspace"),
        ("#!/usr/bin/python3\nprint(1)", "not a shell"),
        ("{ " * 11 + "ls" + "; }" * 11, "more than 10 blocks"),
        ("for a in 1 2 3 4 5 6; do " * 9 + "ls" + "; done" * 9, "more than 200 stages"),
        ("A=aaaaaaaa;" + "A=$A$A$A$A;" * 40, "more than 16 KiB"),
        ("echo $\\\nHOME", "variable"),
        ("echo $'\\x41'", "single quotes"),
        ("cat <<EOF\n$(id)\nEOF", "<<'EOF'"),
        ("cat <<'EOF'\nnever closed", "never ends"),
        ("ls 3> out", "descriptor"),
        ("echo > /dev/tcp/127.0.0.1/1", "outside the workspace"),
        ("cat sub/../../outside.txt", "outside the roots"),
        ("cat missing/../outside-link", "outside the roots"),
        ("cat outside-*", "symbolic link"),
        ("echo ../*", "outside the roots"),
        ("grep -R x .", "follow a symbolic link"),
        ("find -L -name x", "follow a symbolic link"),
        ("grep -R -f app.log", "follow a symbolic link"),
        ("grep -R x --exclude-from app.log", "follow a symbolic link"),
        ("find -L -newer app.log", "follow a symbolic link"),
        ("cd missing/.. && ls", "does not exist"),
        ("cd app.log/.. && ls", "does not exist"),
        ("echo a 2\\\n> out", "descriptor"),
        ("echo a {name}> out", "descriptor"),
        ("ls --hel", "harmless"),
        ("LD_PRELOAD=x ls", "could change"),
        ("TZ=/etc/shadow date", "could change"),
        ("curl 127.0.0.999/health", "loopback"),
        ("curl localhost:99999/health", "loopback"),
        ("curl -K config localhost/health", "harmless"),
        ("ls\rid", "line feed"),
        ("ls a\u200bb", "<U+200B>"),
        ("; ls", "no command before"),
        ("ls | " * 200 + "ls", "more than 200 stages"),
        ("sh -c '" + "ls;" * 195 + "';" + "ls;" * 6, "more than 200 stages"),
        ("echo " + "ñ" * 8200, "16 KiB"),
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_refusal_names_its_cause(verdict, line, explanation):
    assert not verdict(line).allowed
    assert explanation in verdict(line).reason


def test_options_are_checked_after_patterns_are_expanded(verdict, workspace):
    (workspace / "sub/-delete").touch()
    assert "deletes files" in verdict("cd sub && find . *").reason


def test_a_pattern_may_match_a_thousand_files_and_no_more(verdict, workspace):
    for number in range(1000):
        (workspace / f"sub/{number}").touch()
    assert len(verdict("ls sub/*").plan.stages[0].argv) == 1001
    (workspace / "sub/more").touch()
    assert "more than 1,000 matches" in verdict("ls sub/*").reason


@pytest.mark.parametrize("name", [",", ")"])
def test_find_takes_leading_punctuation_for_a_path(verdict, workspace, folder, name):
    (workspace / name).symlink_to(folder)
    assert "outside the roots" in verdict(f"find -H sub '{name}'").reason
    assert verdict(r"find sub \( -name a , -name b \)").allowed


@pytest.mark.parametrize(
    "line",
    [
        "ls sub/*/../*/../*/" + "a/" * 490,
        "".join(f"cd missing{number};" for number in range(19)) + "ls" + " a" * 7900,
        "ps -" + "u" * 8000 + "e" * 8000 + "'\n'",
    ],
    ids=lambda line: line[:12],
)
def test_a_line_that_is_costly_to_check_is_refused_quickly(verdict, workspace, line):
    for number in range(30):
        (workspace / f"sub/{number}").mkdir()
    started = time.process_time()
    assert not verdict(line).allowed
    assert time.process_time() - started < 3


def test_a_name_that_is_not_utf8_is_refused(verdict, workspace):
    (workspace / os.fsdecode(b"\xff.log")).touch()
    assert "not UTF-8" in verdict("cat *.log").reason


def test_a_loop_of_links_hides_no_way_out(verdict, workspace):
    (workspace / "loop").symlink_to("loop")
    assert not verdict("cat loop/../outside-link").allowed


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("python3 check.py", "print('checked')\n"),
        ("python3 -uc 'print(1)'", "print(1)"),
        ("python3 -c'print(1)'", "print(1)"),
        ("cat > a.py <<'A' && cat > b.py <<'B' && ls *.py && python3 b.py\n1\nA\n2\nB", "2\n"),
        ("python3 < check.py", "print('checked')\n"),
        ("python3 - <<'E'\nprint(1)\nE", "print(1)\n"),
        ("cat > check.py <<'E'\nprint(2)\nE\npython3 check.py", "print(2)\n"),
        ("cat <<'E' > new.py && python3 -u new.py\nprint(3)\nE", "print(3)\n"),
    ],
)
def test_a_script_is_frozen_into_the_plan(verdict, line, text):
    assert verdict(line, dry_run=True).plan.stages[-1].script.text == text


@pytest.mark.parametrize(
    "line",
    [
        "echo 'print(1)' > check.py; python3 check.py",
        "cat >> check.py <<'E'\nprint(1)\nE\npython3 check.py",
        "ls || cat > check.py <<'E' && python3 check.py\nprint(1)\nE",
        "ls && cat > check.py <<'E' || id && python3 check.py\nprint(1)\nE",
        "ls && cat > check.py <<'E'\nprint(1)\nE\npython3 check.py",
        "cat > a.py <<'E'\nprint(1)\nE\necho x >> a.py; python3 a.py",
    ],
)
def test_a_script_that_an_earlier_stage_could_change_is_refused(verdict, line):
    assert "two proposals" in verdict(line, dry_run=True).reason


def test_a_script_that_cannot_be_reviewed_is_refused(verdict, workspace):
    os.mkfifo(workspace / "pipe.py")
    (workspace / "binary.py").write_bytes(b"\xff\xfe")
    (workspace / "long.py").write_text("#" * 300_000)
    for name, cause in {
        "pipe": "regular",
        "binary": "UTF-8",
        "long": "too long",
        "gone": "cannot be read",
    }.items():
        assert cause in verdict(f"python3 {name}.py", dry_run=True).reason


@pytest.mark.parametrize(
    ("line", "dry_run", "risk"),
    [
        ("df -h > /dev/null", False, "low"),
        ("df -h > new.txt", True, "low"),
        ("df -h > new.txt", False, "medium"),
        ("df -h >> app.log", False, "medium"),
        ("curl localhost/health", False, "medium"),
        ("df -h > app.log", False, "high"),
        ("cat sub/.env", False, "high"),
        ("python3 check.py", True, "high"),
    ],
)
def test_risk_is_assessed_from_the_plan(verdict, line, dry_run, risk):
    assert verdict(line, dry_run=dry_run).risk == risk


def test_the_hash_covers_what_runs_and_not_how_it_was_spelled(verdict):
    original = verdict("ls -l app.log").plan.hash
    assert verdict("  ls '-l' app.lo?  # look").plan.hash == original
    others = [
        verdict("ls -l app.log", **change) for change in ({"timeout": 5}, {"dry_run": True}, {"node": "nas"})
    ]
    assert len({original, *(each.plan.hash for each in others)}) == 4


def test_recheck_notices_a_path_that_now_leads_elsewhere(verdict, workspace):
    plan = verdict("cat app.log").plan
    (workspace / "app.log").unlink()
    (workspace / "app.log").symlink_to("check.py")
    with pytest.raises(Refusal, match="no longer leads"):
        recheck(plan, this_node.policy())


PIECES = [
    *"'\"\\$`|&;<>()[]{}*?~!#=- \n./",
    "ls",
    "cd",
    "sh -c",
    "cat",
    "find",
    "ps",
    "python3",
    "<<",
    "E",
    "2",
    "ñ",
    *(
        "if ",
        "then ",
        "fi",
        "for x in ",
        "do ",
        "done",
        "{ ",
        "; }",
        "x=",
        "$x",
        "${x",
        "[[ ",
        " ]]",
        "sudo ",
    ),
]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=14).map("".join))
def test_any_text_gets_a_verdict_with_a_reason(verdict, line):
    for prefix in ("", "ls ", "echo x > "):
        assert verdict(prefix + line, dry_run=True).reason.encode()


def test_a_refusal_lists_every_problem_once(verdict):
    found = verdict("ls; rm a | sort; for f in a b; do cat /$f; done; echo $(id) &\nuptime")
    assert [problem.stage for problem in found.problems] == [2, 3, 4, 5]
    assert all(problem.message in found.reason for problem in found.problems)
    assert found.suggestion == "ls\nuptime"


@pytest.mark.parametrize(
    ("line", "suggestion"),
    [
        ("sudo -n timeout 5 tail -n 3 app.log", "tail -n 3 app.log"),
        ("less app.log 2>&1", "cat app.log 2>&1"),
        ("ps aux | sort | head", "ps aux"),
        ("psql || true; uptime", "uptime"),
        ("psql || ls || echo none", "ls || echo none"),
        ("if psql; then ls; fi; id", "id"),
        ("if ls; then psql; else id; fi", "if ls; then :; else id; fi"),
        ("for f in a b; do sudo cat $f; rm $f; done", "for f in a b; do cat $f; done"),
        ("P=$(pgrep x); ps -p $P; free", "free"),
        ("bash -lc 'set -e; sudo ls'", "bash -c 'set -e; ls'"),
        ("f() { id; }; f; ls", "ls"),
        ("echo '== db'; psql", None),
        ("rm -rf sub", None),
        ("ls 'never closed", None),
    ],
)
def test_a_refusal_suggests_a_line_that_passes(verdict, line, suggestion):
    assert verdict(line).suggestion == suggestion
    assert suggestion is None or verdict(suggestion).allowed


def test_a_refusal_offers_the_nearest_command_and_no_list_of_programs(verdict):
    assert verdict("htop").reason.endswith("The nearest allowed command is `ps aux --sort=-%cpu`.")
    assert "whoami" not in verdict("psql").reason


def test_only_a_plan_that_needs_it_has_the_new_version(verdict):
    assert verdict("cd sub && sh -c 'ls | wc'").plan.version == 1
    assert verdict("ls || true").plan.version == 2
