"""The helper's repairs, called as a worker would that has skipped every check of its own."""

import re
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from machine.helper.ledger import DAY, Ledger
from machine.helper.loading import load_definitions
from machine.helper.protocol import Action, Order, Refused
from testbed.installation import eventually, is_gone

LIMITED = """
[repairs.limited]
title = "Count to {count}"
steps = [["FOLDER/toyctl", "count", "{name}", "{count}"]]
arguments.name = ["alpha", "beta"]
arguments.count = {min = 1, max = 9}
service = "{name}"
"""


def plan(helper, repair, /, **arguments):
    return helper.client().ask(Action.PLAN, repair=repair, arguments=arguments)


def start(helper, order, run=None, **arguments):
    run = run or secrets.token_hex(8)
    about = {"repair": order["name"], "arguments": dict(order["arguments"]) | arguments}
    helper.client().ask(Action.START, run=run, digest=order["digest"], **about)
    return run


def ended(helper, run):
    def progress():
        return None if (told := helper.client().ask(Action.PROGRESS, run=run))["is_active"] else told

    return eventually(progress)


def repair(helper, name, /, **arguments):
    order = helper.client().ask(Action.PLAN, repair=name, arguments=arguments)
    return ended(helper, start(helper, order))["steps"]


def undo(helper, run):
    helper.client().ask(Action.UNDO, run=run)
    return ended(helper, run)["steps"][-1]


def test_a_run_is_never_replayed(helper, toy):
    run = start(helper, order := plan(helper, "restart-toy"))
    assert ended(helper, run)["steps"] == [
        {"part": "steps", "number": 1, "exit_code": 0, "output": "restarted\n"}
    ]
    for _ in range(2):
        with pytest.raises(Refused, match="its one run"):
            start(helper, order, run)
        helper.restart()
    assert toy.ran == ["restart"]


def test_a_run_that_was_said_not_to_have_begun_never_begins(helper, toy):
    assert ended(helper, "late")["steps"] == []
    with pytest.raises(Refused, match="its one run"):
        start(helper, plan(helper, "restart-toy"), "late")


def test_a_cooldown_counts_for_the_service_whatever_the_other_arguments(helper, toy):
    helper.define(toy.definitions(LIMITED))
    first, second = (plan(helper, "limited", name="alpha", count=count) for count in "12")
    ended(helper, start(helper, first))
    for _ in range(2):
        with pytest.raises(
            Refused, match=r"cooldown for alpha\. It can run again in (2\d\d|300) seconds, at 20"
        ):
            start(helper, second)
        helper.restart()
    repair(helper, "limited", name="beta", count="2")
    assert toy.ran == ["count alpha 1", "count beta 2"]


def test_a_daily_cap_counts_every_repair_of_the_service(helper, toy):
    helper.define(toy.definitions(LIMITED + "cooldown = 0\ndaily_cap = 2"))
    third = plan(helper, "limited", name="alpha", count="3")
    repair(helper, "limited", name="alpha", count="1")
    repair(helper, "say", name="alpha", word="hi")
    for _ in range(2):
        with pytest.raises(Refused, match=r"daily cap is 2\. It can run again in 86\d\d\d seconds"):
            start(helper, third)
        helper.restart()
    assert len(toy.ran) == 2


def test_of_many_calls_at_once_one_gets_past_the_cooldown(helper, toy):
    helper.define(toy.definitions(LIMITED))
    order = plan(helper, "limited", name="alpha", count="1")
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(start, helper, order) for _ in range(8)]
    [run] = [call.result() for call in calls if not call.exception()]
    ended(helper, run)
    assert toy.ran == ["count alpha 1"]


@pytest.mark.parametrize(
    "word", ["-rf", "--", "a b", "a\nb", "a\n", "a\tb", "a\u00a0b", "", "../x", "a" * 256]
)
def test_an_argument_is_one_plain_word_whatever_its_pattern_allows(helper, toy, word):
    with pytest.raises(Refused, match="must be one word"):
        start(helper, plan(helper, "say", name="toy", word="hi"), word=word)
    assert toy.ran == []


def test_an_argument_fills_its_word_and_no_other(helper, toy):
    repair(helper, "say", name="toy", word="{name};$(id)*")
    assert toy.ran == ["say toy {name};$(id)*"]


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("reboot", {}, "no repair called `reboot`. The repairs are: restart-toy, say, "),
        ("restart-toy", {"now": "1"}, "no argument `now`. It takes none."),
        ("limited", {"nmae": "alpha"}, "no argument `nmae`. It takes: name, count."),
        ("limited", {"count": "1"}, "needs `name`. It must be one of: alpha, beta."),
        ("limited", {"name": "gamma", "count": "1"}, "`name=gamma`. It must be one of: alpha, beta."),
        *(("limited", {"name": "beta", "count": each}, "from 1 to 9.") for each in ("10", "01", "٣", "1.0")),
        ("restore-toy", {"file": "/etc/shadow"}, "not tracked. The tracked ones are: "),
        ("restore-toy", {}, "Nothing has changed in "),
    ],
)
def test_a_refusal_lists_what_is_valid(helper, toy, name, arguments, cause):
    helper.define(toy.definitions(LIMITED))
    with pytest.raises(Refused, match=re.escape(cause)):
        plan(helper, name, **arguments)


def test_only_what_was_approved_runs(helper, toy):
    order = plan(helper, "say", name="toy", word="hi")
    with pytest.raises(Refused, match="changed since it was planned"):
        start(helper, order, word="bye")
    helper.define(toy.definitions().replace('"say", "{name}"', '"shout", "{name}"'))
    with pytest.raises(Refused, match="changed since it was planned"):
        start(helper, order)
    assert toy.ran == []


def test_concurrent_repairs_never_mix_their_arguments(helper, toy):
    def say(name):
        for number in range(8):
            repair(helper, "say", name=name, word=f"{name}-{number}")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(say, names := ["alpha", "beta", "toy"]))
    assert sorted(toy.ran) == [f"say {name} {name}-{number}" for name in names for number in range(8)]


def test_one_repair_runs_at_a_time_for_a_service(helper, toy):
    start(helper, plan(helper, "slowly"))
    with pytest.raises(Refused, match="busy with a repair of toy"):
        repair(helper, "restart-toy")


def test_a_pause_stops_a_repair_between_steps_and_refuses_the_next(helper, toy):
    order = plan(helper, "restart-toy")
    toy.let_through("precondition")
    run = start(helper, plan(helper, "slowly"))
    eventually(lambda: "hold first" in toy.ran)
    (helper.definitions / "pause").touch()
    toy.let_through("first", "second")
    assert "paused" in ended(helper, run)["stopped"]
    with pytest.raises(Refused, match=f"until its owner removes {helper.definitions}/pause"):
        start(helper, order)
    assert toy.ran == ["hold precondition", "hold first"]


def test_a_step_that_hangs_is_stopped(helper, toy):
    helper.define(toy.definitions("timeout = 1"))
    [step] = repair(helper, "slowly")
    assert step["exit_code"] == 124
    assert "stopped it after 1 s" in step["output"]


def test_what_a_step_starts_lives_on(helper):
    helper.define("""[repairs.start]\ntitle = "Start"\nsteps = [["sh", "-c", "sleep 60 & echo $!"]]""")
    [step] = repair(helper, "start")
    service = psutil.Process(int(step["output"]))
    assert not is_gone(service)
    service.kill()


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("", "steps: must list what to run"),
        ('steps = ["systemctl restart toy"]', "steps"),
        ('steps = [["{program}"]]', "must begin with a program's name"),
        ('steps = [["echo", "{name}"]]', "{name} is not one of its arguments"),
        ('steps = [["echo"]]\narguments.name = ["-a"]', "without a leading dash"),
        ('steps = [["echo"]]\narguments.name.pattern = "("', "not a regular expression"),
        ('steps = [["true", "&&", "id"]]', "there is no shell"),
        ('steps = [["echo"]]\ncooldown = -1', "cooldown: must be from 0"),
        ('steps = [["echo"]]\ncool_down = 1', "cool_down"),
        ('steps = [["@restore", "nothing"]]', "there is no [tracked.nothing]"),
        (f"steps = {[['echo']] * 11}", "10 steps at most"),
    ],
)
def test_a_flawed_definition_is_named(helper, lines, cause):
    helper.define(f'[repairs.own]\ntitle = "Own"\n{lines}')
    with pytest.raises(Refused, match=rf"repairs\.own\..*{re.escape(cause)}"):
        plan(helper, "own")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[repairs.shop\n", "line 1"),
        ('[repairs.shop]\ntitle = "Año"'.encode("utf-16"), "is not UTF-8 text. Save it again"),
        ('[repairs.shop]\ntitle = "Año"'.encode("cp1252"), "is not UTF-8 text. Save it again"),
        (b"a = " + b"[" * 5000 + b"]" * 5000, "is nested too deeply"),
    ],
    ids=["typo", "utf-16", "cp1252", "deep"],
)
def test_a_file_with_a_mistake_fails_alone(helper, toy, content, cause):
    (helper.definitions / "shop.toml").write_bytes(content)
    assert repair(helper, "restart-toy")[0]["exit_code"] == 0
    assert helper.client().reads()
    [flaw] = helper.client().ask(Action.MENU)["flaws"]
    assert "shop.toml" in flaw
    assert cause in flaw
    assert "Traceback" not in helper.log.read_text()


def test_a_file_counts_as_windows_names_and_saves_it(helper, toy):
    text = '[repairs.shop]\r\ntitle = "Año"\r\nsteps = [["true"]]\r\n'
    (helper.definitions / "shop.TOML").write_bytes(text.encode("utf-8-sig"))
    (helper.definitions / "other.toml.txt").write_text(text)
    assert plan(helper, "shop")["title"] == "Año"
    assert "other.toml.txt: its name must end in .toml" in helper.client().ask(Action.MENU)["flaws"][0]


@pytest.mark.parametrize("days", [365, -365, 91])
def test_a_wrong_clock_neither_blocks_a_repair_nor_erases_the_record(toy, helper, folder, monkeypatch, days):
    helper.define(toy.definitions(LIMITED))
    limited, right = load_definitions(helper.definitions).repairs["limited"], time.time
    order, ledger = Order(**plan(helper, "limited", name="alpha", count="1")), Ledger(folder / "record")

    def run(name, service):
        assert ledger.open(name, replace(order, service=service))
        ledger.change(name, started_at=ledger.now())

    run("before", "alpha")
    monkeypatch.setattr(time, "time", lambda: right() + days * DAY)
    run("during", "beta")
    for clock in (time.time, right):
        monkeypatch.setattr(time, "time", clock)
        for name, service in [("before", "alpha"), ("during", "beta")]:
            assert not ledger.open(name, order)
            with pytest.raises(Refused, match=r"again in (2\d\d|300) seconds"):
                ledger.require_turn(limited, service)


EMPTYING = """
[repairs.empty]
title = "Empty it"
steps = [["@empty", "FOLDER/app.log"]]
cooldown = 0
"""


def test_emptying_keeps_a_logs_last_lines_and_leaves_a_databases_file_alone(helper, toy):
    helper.define(toy.definitions(EMPTYING))
    (log := toy.folder / "app.log").write_text("".join(f"\x1b[31mline {n}\n" for n in range(50_000)))
    repair(helper, "empty")
    assert log.read_text() == "".join(f"\x1b[31mline {n}\n" for n in range(49_800, 50_000))
    with log.open("wb", buffering=0) as writer:
        for _ in range(2):
            writer.write(b"a line\n" * 50_000)
            assert "last 200 lines" in repair(helper, "empty")[0]["output"]
    for data in (b"\xfe\x23\x05\x74" + bytes(24_000), bytes(100_000), bytes(range(256)) * 99):
        log.write_bytes(data)
        assert "is not text" in repair(helper, "empty")[0]["output"]
        assert log.read_bytes() == data


def test_its_own_backup_brings_back_definitions_and_versions_and_no_used_id(helper, toy, folder):
    def ailab_helper(*words):
        command = [sys.executable, "-m", "ailab", "helper", "--definitions", helper.definitions, *words]
        return subprocess.run(command, capture_output=True, text=True)

    order = plan(helper, "restart-toy")
    assert ailab_helper("--backup", backup := folder / "helper.zip").stderr == ""
    assert backup.stat().st_mode & 0o077 == 0
    ended(helper, run := start(helper, order))
    (helper.definitions / "own.toml").unlink()
    Ledger(helper.definitions / ".state").sql("DELETE FROM versions")
    toy.configuration.write_text("bad\n")
    assert "is not a backup" in ailab_helper("--restore", toy.configuration).stderr
    assert ailab_helper("--restore", backup).stderr == ""
    repair(helper, "restore-toy")
    assert toy.configuration.read_text() == "size = 1\n"
    with pytest.raises(Refused, match="its one run"):
        start(helper, order, run)
