import json
import os
from pathlib import Path

import pytest

from ailab.core.errors import Misconfigured
from machine.node import this_node
from machine.policy.judge import recheck
from machine.policy.loading import PACKS, failed_examples, read
from machine.policy.plan import Plan
from machine.policy.planner import make_plan

CASES = [json.loads(line) for line in Path(__file__).with_name("host.jsonl").read_text().splitlines()]


@pytest.fixture
def verdict(workspace, configure):
    configure(policy_packs=("host",))
    return lambda line, **options: make_plan(line, this_node.policy(), **options)


@pytest.fixture
def own_policy(settings):
    (settings.AILAB.home / "policy").mkdir()
    return (settings.AILAB.home / "policy/own.toml").write_text


def test_each_rule_is_true_to_its_examples(verdict):
    pack = read(PACKS["host"])[1]
    rules = [*pack.rules.values(), *pack.extends.values()]
    assert [problem for rule in rules for problem in failed_examples(rule, this_node.policy())] == []


def way_of(verdict):
    if not verdict.allowed:
        return "refused"
    assert recheck(Plan.from_json(verdict.plan.to_json()), this_node.policy())
    return "helper" if any(stage.host_read for stage in verdict.plan.stages) else "sandbox"


@pytest.mark.sandbox
def test_with_a_helper_each_model_labelled_case_goes_its_way(verdict, helper):
    ways = {case["command"]: way_of(verdict(case["command"])) for case in CASES}
    # A few of the sandbox's cases hold an `ls`, which the helper takes if there is one.
    wanted = {case["command"]: case["way"].replace("listing", "helper") for case in CASES}
    assert {line for line in ways if ways[line] != wanted[line] and "ls " not in line} == set()
    assert {line for line in ways if (ways[line] == "refused") != (wanted[line] == "refused")} == set()


def test_without_a_helper_only_its_reads_are_refused_and_the_refusal_says_how_to_get_them(verdict):
    for case in CASES:
        found = verdict(case["command"])
        assert way_of(found) == ("sandbox" if case["way"] in ("sandbox", "listing") else "refused"), (
            found.reason
        )
        assert case["way"] != "helper" or "scripts/install" in found.reason
        assert "two proposals" not in case["why"] or "two proposals" in found.reason


@pytest.mark.parametrize(
    ("line", "suggestion"),
    [
        ("sudo journalctl -u gitea -n 20", "journalctl -u gitea -n 20"),
        ("uptime\npsql -c 'select 1'\nfree -m", "uptime\nfree -m"),
        ("find /etc/gitea -type f -exec cat {} +", "find /etc/gitea -type f"),
        ("sudo ss -ltnp | grep :80", "ss -ltn | grep :80"),
        ("lsof -i :3000", "ss -ltn 'sport = :3000'"),
        ("dmesg -T | tail", "journalctl -k -n 200 --no-pager | tail"),
        ("service nginx status", "systemctl status nginx"),
    ],
)
def test_a_refusal_suggests_what_needs_no_privilege(verdict, line, suggestion):
    assert verdict(line).suggestion == suggestion


@pytest.mark.parametrize(
    "pattern", ["/root/*", "/home/someone/*", "{home}/*", "{home}/../*/secret_key", "/proc/self/root/root/*"]
)
def test_no_pattern_looks_into_a_home_folder_or_the_state_folder(verdict, settings, pattern):
    if pattern.startswith("/proc") and not os.path.exists("/proc/self"):
        pytest.skip("there is no /proc")
    assert (
        "a home folder or the state folder"
        in verdict(f"echo {pattern.format(home=settings.AILAB.home)}").reason
    )


def test_planning_a_test_or_a_listing_looks_at_nothing(verdict, folder):
    (folder / "home/link").symlink_to("/somewhere/private")
    assert "private" not in verdict(f"test -e {folder}/home/link; ls -l {folder}/home/link").plan.to_json()


@pytest.mark.parametrize(
    "line",
    [
        "cd /var/lib && cat dpkg/status",
        "cd /var/lib && grep -r x",
        "cat /proc/1/environ",
        "cat /proc/self/root/var/lib/x",
        "cat /proc/kcore",
        "ls / < /var/lib/x",
        "curl localhost:3000/",
    ],
)
def test_content_stays_within_the_roots(verdict, line):
    assert not verdict(line).allowed


@pytest.mark.parametrize(
    ("line", "only_reads"),
    [
        ("cat /etc/passwd /etc/hosts; stat /root/.ssh /etc/shadow; grep -r x /var/log", True),
        ("cat /etc/shadow", False),
        ("cat /etc/wireguard/wg0.conf", False),
        ("head /etc/ssh/ssh_host_ed25519_key", False),
        ("grep -R x /etc", False),
        ("diff /etc /var/log", False),
    ],
)
def test_secrets_and_searches_are_more_than_reads(verdict, line, only_reads):
    assert verdict(line).effects.only_reads == only_reads


@pytest.mark.parametrize("line", ["sed -n 1p app.log", "awk 1 app.log", "jq . app.log"])
def test_programmable_tools_need_the_kernel(verdict, configure, line):
    configure(sandbox="policy-only")
    assert "without the kernel's sandbox" in verdict(line).reason


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("http://127.0.0.1:3000", True),
        ("localhost:3000/", True),
        ("http://nas.lan/api/status?full=1", True),
        ("http://localhost:3000/admin", False),
        ("https://localhost:3000/", False),
        ("http://nas.lan/api/../admin", False),
        ("http://nas.lan/api/%2e%2e/admin", False),
        ("http://nas.lan/api/[1-9]", False),
        ("http://nas.lan@other.lan/api/", False),
    ],
)
def test_curl_gets_only_the_addresses_that_the_owner_lists(verdict, own_policy, url, allowed):
    own_policy('urls = ["http://localhost:3000/", "http://nas.lan/api/*"]')
    assert verdict(f"curl -sS '{url}'").allowed == allowed


def test_an_operators_rule_outlives_the_packs_rule_for_that_program(verdict, own_policy):
    own_policy('[rules.sensors]\nflags = "--own"\nallow = ["sensors --own"]')
    assert verdict("sensors --own").allowed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("list_anywhere = true", "only a built-in pack"),
        ('aliases.x = "ls"', "only a built-in pack"),
        ('urls = ["nas.lan"]', "urls.0"),
        ('[rules.x]\ngrants.netlink = true\nallow = ["x"]', "asks for a socket"),
    ],
)
def test_an_operators_file_cannot_do_what_only_a_pack_may(verdict, own_policy, text, cause):
    own_policy(text)
    with pytest.raises(Misconfigured, match=cause):
        verdict("ls")
