"""The helper's repairs, called as a worker would that has skipped every check of its own."""

import os
import re
import secrets
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from machine.helper import files
from machine.helper.protocol import Action, Refused
from testbed.installation import eventually, is_gone

LIMITED = """
[repairs.limited]
title = "Count to {count}"
steps = [["FOLDER/toyctl", "count", "{name}", "{count}"]]
arguments.name = ["alpha", "beta"]
arguments.count = {min = 1, max = 9}
service = "{name}"
"""
OWNER = """
[tracked.data]
paths = ["FOLDER/etc"]
content = false

[repairs.restore-owner]
title = "Restore the owner"
steps = [["@restore", "data"]]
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


def test_a_restore_shows_its_diff_and_an_undo_runs_once(helper, toy):
    toy.configuration.write_text("size = bad\n")
    order = plan(helper, "restore-toy")
    assert "-size = bad\n+size = 1" in order["restore"]["diff"]
    ended(helper, run := start(helper, order))
    assert toy.configuration.read_text() == "size = 1\n"
    assert undo(helper, run)["exit_code"] == 0
    assert toy.configuration.read_text() == "size = bad\n"
    with pytest.raises(Refused, match="its one undo"):
        undo(helper, run)


def test_a_restore_removes_a_new_file_and_brings_back_a_deleted_one(helper, toy):
    (new := toy.configuration.with_name("new.conf")).write_text("bad")
    repair(helper, "restore-toy")
    assert not new.exists()
    toy.configuration.unlink()
    repair(helper, "restore-toy")
    assert toy.configuration.read_text() == "size = 1\n"


def test_only_the_latest_repair_is_undone_and_a_later_edit_is_left_alone(helper, toy):
    toy.configuration.write_text("size = 2\n")
    ended(helper, first := start(helper, plan(helper, "restore-toy")))
    toy.configuration.write_text("size = 3\n")
    ended(helper, second := start(helper, plan(helper, "restore-toy")))
    with pytest.raises(Refused, match="Only the latest"):
        undo(helper, first)
    toy.configuration.write_text("size = 4\n")
    assert "changed since, so it is left" in undo(helper, second)["output"]
    assert toy.configuration.read_text() == "size = 4\n"


def test_an_undo_that_the_owner_has_changed_does_not_run(helper, toy):
    toy.let_through("precondition", "first", "second")
    ended(helper, run := start(helper, plan(helper, "slowly")))
    helper.define(toy.definitions().replace('"hold", "undo"', '"other"'))
    with pytest.raises(Refused, match="undo of slowly has changed"):
        undo(helper, run)


def test_a_file_that_could_not_be_read_at_first_does_not_pass_for_new(helper, toy, folder):
    (folder / "linked").write_text("old")
    toy.configuration.with_name("old.conf").hardlink_to(folder / "linked")
    helper.client().ask(Action.MENU)
    (folder / "linked").unlink()
    with pytest.raises(Refused, match="Nothing has changed"):
        plan(helper, "restore-toy")


def test_after_an_undo_the_next_restore_tries_the_change_before(helper, toy):
    toy.configuration.write_text("bad")
    helper.client().ask(Action.PLAN, repair="restore-toy")
    toy.configuration.with_name("harmless.conf").write_text("# A comment")
    ended(helper, run := start(helper, plan(helper, "restore-toy")))
    undo(helper, run)
    assert plan(helper, "restore-toy")["restore"]["path"] == str(toy.configuration)


@pytest.mark.parametrize(
    ("path", "cause"),
    [("etc/tpyo.conf", "There is no file"), ("etc", "not a regular file"), ("none/*", "No such file")],
)
def test_a_path_that_cannot_be_tracked_is_named(helper, toy, path, cause):
    helper.define(toy.definitions().replace("etc/*.conf", path))
    [flaw] = helper.client().ask(Action.MENU)["untracked"]
    assert cause in flaw
    with pytest.raises(Refused, match=cause):
        plan(helper, "restore-toy")


def test_a_file_that_changes_after_the_approval_is_not_restored(helper, toy):
    toy.configuration.write_text("size = 2\n")
    order = plan(helper, "restore-toy")
    toy.configuration.write_text("size = 3\n")
    with pytest.raises(Refused, match="changed since it was planned"):
        start(helper, order)


@pytest.mark.parametrize("swap", ["link", "hard link", "linked folder", "pipe"])
def test_a_tracked_path_swapped_for_a_link_is_refused(helper, toy, folder, swap):
    toy.configuration.write_text("size = 2\n")
    order = plan(helper, "restore-toy")
    (other := folder / "lab/toy.conf").write_text("private\n")
    toy.configuration.unlink()
    match swap:
        case "link":
            toy.configuration.symlink_to(other)
        case "hard link":
            toy.configuration.hardlink_to(other)
        case "pipe":
            os.mkfifo(toy.configuration)
        case _:
            toy.configuration.parent.rmdir()
            toy.configuration.parent.symlink_to(other.parent)
    with pytest.raises(Refused, match=r"through a link|not a regular file"):
        start(helper, order)
    assert other.read_text() == "private\n"
    assert b"private" not in (helper.definitions / ".state/helper.sqlite3").read_bytes()


def test_a_link_that_appears_while_the_repair_runs_is_refused(helper, toy, folder):
    waiting = 'precondition = [["FOLDER/toyctl", "hold", "it"]]\nsteps = [["@restore", "toy"]]'
    helper.define(toy.definitions(f'[repairs.late]\ntitle = "Late"\n{waiting}'))
    toy.configuration.write_text("size = 2\n")
    run = start(helper, plan(helper, "late"))
    toy.configuration.rename(other := folder / "lab/toy.conf")
    toy.configuration.symlink_to(other)
    toy.let_through("it")
    assert "through a link" in ended(helper, run)["steps"][-1]["output"]
    assert other.read_text() == "size = 2\n"


def test_a_file_that_is_too_large_is_named(helper, toy):
    toy.configuration.write_bytes(b"#" * (256 * 1024 + 1))
    with pytest.raises(Refused, match="larger than the 256 KiB"):
        plan(helper, "restore-toy")


@pytest.mark.parametrize("call", ["fchmod", "fsync", "rename"])
def test_a_restore_that_is_cut_short_leaves_the_old_file_whole(folder, call):
    (path := folder / "toy.conf").write_text("earlier")
    earlier = files.read(str(path), content=True)
    path.write_text("present")
    if not (child := os.fork()):
        setattr(os, call, lambda *arguments, **more: os._exit(9))
        files.write(earlier)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert path.read_text() == "present"
    files.write(earlier)
    assert [each.read_text() for each in folder.glob("*toy.conf*")] == ["earlier"]


def test_of_data_only_the_owner_and_mode_are_restored(helper, toy):
    helper.define(toy.definitions(OWNER))
    helper.client().ask(Action.MENU)
    toy.configuration.parent.chmod(0o700)
    toy.configuration.write_text("size = 2\n")
    repair(helper, "restore-owner")
    assert toy.configuration.parent.stat().st_mode & 0o777 == 0o755
    assert toy.configuration.read_text() == "size = 2\n"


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
