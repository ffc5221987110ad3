"""Finds the secrets in a command line, by how its program takes them. `ps` and many logs show command lines."""

from collections.abc import Callable
from functools import cache

import regex

# Between two words: in a line, in /proc, and in a list as `docker inspect` gives it.
_GAP = r"""(?:(?:[ \t\x00␀]|\\\n){1,40}+|["'],\s{0,40}+["'])"""
_WORD = (
    r"""(?:"[^"\n]{1,500}"(?![,\]])|'[^'\n]{1,500}'(?![,\]])|(?:(?!["'](?:[,\]]|\s*\]))[^\s\x00␀]){1,500}+)"""
)
_BEFORE = r"""(?<=[\s\x00␀"'])"""


def _after(options: str) -> str:
    """As the next word, joined to a one-letter option, or after an equals sign."""
    return rf"{_BEFORE}(?:(?:{options})(?:{_GAP}(?!-|\d+:\d+\b)|=)|(?=-[^-])(?:{options})(?<=\W-\w))({_WORD})"


def _joined_to(options: str) -> str:
    """For an option that, by itself, makes the program ask."""
    return rf"{_BEFORE}(?:{options})({_WORD})"


def _after_a_user(options: str, mark: str = ":") -> str:
    return rf"""{_BEFORE}(?:{options})(?:{_GAP}|=)?["']?[^\s\x00␀"'{mark}]{{0,200}}[{mark}]({_WORD})"""


def _operand(after: str, *, skipping: int = 0) -> str:
    return rf"(?:{after}){_GAP}(?:-[\w-]+{_GAP})*+(?:{_WORD}{_GAP}){{{skipping}}}({_WORD})"


# By program. The last group that a pattern matches is the secret.
_TAKES = {
    r"mysql\w*|mariadb[\w-]*|mariabackup|xtrabackup|mytop|7z[arz]?|rar|unrar|arj": [
        _joined_to("-p"),
        _operand(r"(?<=^\S+admin .*)(?<![\w-])password"),
    ],
    r"mongo\w*|mydumper|myloader|cqlsh|cypher-shell|rabbitmqadmin|upscmd|upsrw|rdesktop|useradd|usermod|megadl|ncftp\w*"
    r"|pt-[a-z-]+|sendemail": [_after("-p|-xp")],
    "sshpass": [rf"^\S*?sshpass(?:{_GAP}-[ev])*{_GAP}-p{_GAP}?({_WORD})"],
    r"(?:docker|podman|nerdctl|buildah|skopeo|helm|oras|oc|az|argocd)(?=(?: registry)?\W{1,40}login)": [
        _after("-p")
    ],
    r"(?:redis|valkey|keydb)-(?:cli|benchmark)": [
        _after("-a"),
        _operand("(?i:auth)") + rf"(?:{_GAP}{_WORD})?",
    ],
    "curl": [
        _after_a_user("-[a-zA-Z]{0,6}[uUE]|--(?:proxy-)?user|--cert"),
        _after("-b|--cookie|--oauth2-bearer"),
        rf"""{_BEFORE}(?:-u|--user){_GAP}["']?([\w-]{{1,500}})(?=:["']?(?:\s|$))""",
    ],
    r"https?(?= )|xh|ab|transmission-\w+|etcdctl|qbt": [_after_a_user("-a|-A|-n|--auth|--user")],
    "ntfy": [_after_a_user("-u|--user")],
    "ssh-keygen": [_after("-N|-P")],
    "aws": [_operand("aws_secret_access_key|aws_session_token")],
    "lftp": [_after_a_user("-u", ",")],
    r"mosquitto_(?:pub|sub|rr|ctrl)|ipmitool|sqlcmd|bcp|osql|tsql|zip|unzip|zipcloak|wal-g": [_after("-P")],
    r"ipmi(?:power|console|-\w+)|racadm|check_(?:mysql\w*|pgsql|radius)|apcupsd": [_after("-p")],
    r"smb\w+|rpcclient|net(?= (?:ads|rpc))|samba-tool|wmic|winexe": [_after_a_user("-U|--user", "%")],
    r"ldap\w+": [_after("-w|-s(?<=ldappasswd[^\n]{0,300})")],
    r"snmp\w+|check_snmp": [_after("-c|-C(?<=check_snmp[^\n]{0,300})|-A|-X")],
    "openssl": [rf"\bpass:({_WORD})", _after("-k|-K")],
    r"w?l?x?freerdp\w*": [_joined_to("/g?p:")],
    r"htpasswd|mosquitto_passwd": [rf"{_GAP}-[a-zA-Z]*b[a-zA-Z]*{_GAP}(?:{_WORD}{_GAP})+({_WORD})"],
    "rabbitmqctl": [_operand("add_user|change_password|authenticate_user", skipping=1)],
    "mc": [_operand(rf"alias{_GAP}set", skipping=3)],
    "wpa_passphrase": [_operand("^wpa_passphrase", skipping=1)],
    r"nmcli|nmtui|iwctl": [_operand(r"(?<![\w-])password|\.psk|\.password")],
    r"vault(?= login| operator)|bao(?= login)": [_operand("login|unseal")],
    r"sqlplus|expdp|impdp|rman": [r"\s\w{1,100}/([^\s@/]{1,200})"],
    r"pihole(?= )": [_operand(r"setpassword|-a -p")],
    r"k3s|rke2|zerotier-cli|netbird|newt": [_after("-t|--setup-key|-k(?<=netbird[^\n]{0,300})")],
    r"cloudflared": [_operand(rf"service{_GAP}install")],
}
# Characters. Up to the next command, or the line's end. A line goes on after a backslash, and in a list.
_REACH = 4000
_REST = rf"""(?:(?<=",)\s++|\\\n|(?! (?:\|\|?|&&) |; )[^\n]){{0,{_REACH}}}+"""
# There the name is a unit's, a container's or a folder's.
_NOT_RUN = r"(?<! (?:-u|--unit|--name) |/(?:lib|log|etc|run|srv|data)/)"
_ANY = regex.compile(
    rf"(?:(?<![\w.-])|(?<=\\n))(?=[a-z7]){_NOT_RUN}(?:{'|'.join(f'({names})' for names in _TAKES)})"
    rf"(?![\w/=-]|\.(?!exe))(?={_GAP})"
)
_LINE = regex.compile(_REST)


@cache
def _patterns_of(program: int) -> list[regex.Pattern[str]]:
    """Most processes never meet one of these programs, and every process would pay for compiling them all."""
    return [regex.compile(each) for each in list(_TAKES.values())[program]]


def mask_options(text: str, hide: Callable[[regex.Match[str]], str]) -> str:
    """One program may start another, as `docker exec db mysql` and `sshpass ssh` do."""
    position, read_until = 0, dict[int, int]()
    while found := _ANY.search(text, position):
        assert found.lastindex
        (start, position), program = found.span(), found.lastindex - 1
        if start < read_until.get(program, 0):
            continue
        line = _LINE.match(text, start)
        assert line
        masked = line[0]
        for pattern in _patterns_of(program):
            masked = pattern.sub(hide, masked)
        if masked != line[0]:
            text = text[:start] + masked + text[line.end() :]
        read_until[program] = start + min(len(masked), _REACH // 2)
    return text
