import pytest

from ailab.core.errors import Misconfigured
from machine.node import this_node
from machine.policy.planner import make_plan


@pytest.fixture
def add_rules(settings):
    def write(text):
        folder = settings.AILAB.home / "policy"
        folder.mkdir(exist_ok=True)
        (folder / "site.toml").write_text(text)

    return write


def allowed(line):
    return make_plan(line, this_node.policy()).allowed


def test_the_diagnostics_pack_is_opt_in(configure):
    lines = [
        "ps aux | sort -k3 | uniq -c | cut -c1-80",
        "du -sh .",
        "lsblk",
        "nvidia-smi",
        "tail /var/log/syslog",
    ]
    assert not any(map(allowed, lines))
    configure(policy_packs=("diagnostics",))
    assert all(map(allowed, lines))


def test_an_unknown_pack_lists_the_known_ones(configure):
    configure(policy_packs=("diagnostic",))
    with pytest.raises(Misconfigured, match="The packs are: diagnostics"):
        this_node.policy()


def test_an_operators_rule_counts_at_once_and_changes_the_version(add_rules):
    before = this_node.policy().version
    add_rules('[rules.tac]\noperands = ["read..."]\nallow = ["tac a"]\nrefuse = ["tac /etc/shadow"]')
    assert allowed("tac app.log")
    assert not allowed("tac -b app.log")
    assert this_node.policy().version != before


@pytest.mark.parametrize(
    ("program", "forbidden"),
    [("git", "git push"), ("git", "git commit"), ("pip3", "pip3 install x"), ("npm", "npm i x")],
)
def test_a_generous_rule_does_not_lift_a_forbidden_verb(add_rules, program, forbidden):
    add_rules(f'[rules.{program}]\nsyntax = "literal"\nallow = ["{program} list"]')
    assert allowed(f"{program} list")
    assert not allowed(forbidden)


def test_a_forbidden_program_is_recognised_behind_a_link(add_rules, folder):
    (folder / "docker").touch()
    (folder / "whale").symlink_to(folder / "docker")
    add_rules(f'[rules.whale]\npath = "{folder}/whale"\nallow = ["whale"]')
    with pytest.raises(Misconfigured, match="forbidden"):
        this_node.policy()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[rules.docker]\nallow = ["docker"]', "cannot lift the forbidden list"),
        ('[rules.xargs]\nallow = ["xargs"]', "runs other programs"),
        ('[rules.systemctl]\nverbs = "restart"\nallow = ["systemctl restart"]', "would replace"),
        ('[rules.fetch]\npath = "/usr/bin/curl"\nallow = ["fetch"]', "would replace"),
        ('[rules.tac]\ngrants.sockets = ["/run/x.sock"]\nallow = ["tac"]', "only built-in rules"),
        ('[rules.tac]\nallow = ["tac -b"]', "refuses its own example"),
        ('[rules.tac]\nallow = ["tac"]\nrefuse = ["tac"]', "must refuse"),
        ('[rules.tac]\nflag = "-b"\nallow = ["tac"]', "rules.tac.flag: Extra inputs"),
        ('[rules.tac]\noperands = ["file"]\nallow = ["tac"]', "must be text, number"),
        ('[rules.tac]\nallow = ["tac"]\ngrants.read = ["/"]', "could read the state folder"),
        ("[rules", "site.toml cannot be read as TOML"),
    ],
)
def test_a_bad_policy_file_is_explained(add_rules, text, complaint):
    add_rules(text)
    with pytest.raises(Misconfigured, match=complaint):
        this_node.policy()


def test_the_state_folder_may_not_be_inside_a_root(configure, folder):
    configure(read_roots=(folder,))
    with pytest.raises(Misconfigured, match="could read the state folder"):
        this_node.policy()
