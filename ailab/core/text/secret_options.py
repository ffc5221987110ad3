"""Finds the secrets in a command line, by how its program takes them. `ps` and many logs show command lines."""

from collections.abc import Callable

import regex

# Between two words: in a line, in /proc, and in a list as `docker inspect` gives it.
_GAP = r"""(?:[ \t\x00␀]{1,8}+|["'],\s{0,40}+["'])"""
_WORD = (
    r"""(?:"[^"\n]{1,500}"(?![,\]])|'[^'\n]{1,500}'(?![,\]])|(?:(?!["'](?:[,\]]|\s*\]))[^\s\x00␀]){1,500}+)"""
)
_BEFORE = r"""(?<=[\s\x00␀"'])"""


def _after(options: str) -> str:
    """As the next word, joined to a one-letter option, or after an equals sign."""
    return rf"{_BEFORE}(?:(?:{options})(?:{_GAP}(?!-)|=)|(?=-[^-])(?:{options})(?<=\W-\w))({_WORD})"


def _joined_to(options: str) -> str:
    """For an option that, by itself, makes the program ask."""
    return rf"{_BEFORE}(?:{options})({_WORD})"


def _after_a_user(options: str, mark: str = ":") -> str:
    return rf"""{_BEFORE}(?:{options})(?:{_GAP}|=)?["']?[^\s\x00␀"'{mark}]{{0,200}}[{mark}]({_WORD})"""


def _operand(after: str, *, skipping: int = 0) -> str:
    return rf"(?:{after}){_GAP}(?:-[\w-]+{_GAP})*+(?:{_WORD}{_GAP}){{{skipping}}}({_WORD})"


# By program. The last group that a pattern matches is the secret.
_TAKES = {
    r"mysql\w*|mariadb[\w-]*|mariabackup|xtrabackup|mytop|7z[arz]?|rar|unrar|arj": [_joined_to("-p")],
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
    ],
    r"https?(?= )|xh|ab|transmission-\w+|etcdctl|qbt": [_after_a_user("-a|-A|-n|--auth|--user")],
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
# Up to the next command, or the line's end. In a list, a line may end after each word.
_REST = r"""(?:(?<=",)\s++|(?! (?:\|\|?|&&|;) )[^\n]){0,4000}+"""
_PROGRAMS = [
    (regex.compile(rf"(?:{names})(?![\w/=-]|\.(?!exe))"), [regex.compile(each) for each in patterns])
    for names, patterns in _TAKES.items()
]
_ANY = regex.compile(rf"(?<![\w.-])(?=[a-z7])(?:{'|'.join(_TAKES)})(?![\w/=-]|\.(?!exe))(?={_GAP})")
_LINE = regex.compile(rf"\S+?(?={_GAP}){_REST}")


def mask_options(text: str, hide: Callable[[regex.Match[str]], str]) -> str:
    """One program may start another, as `docker exec db mysql` and `sshpass ssh` do."""
    position = 0
    while found := _ANY.search(text, position):
        line = _LINE.match(text, found.start())
        assert line
        masked = line[0]
        for pattern in next(patterns for names, patterns in _PROGRAMS if names.match(masked)):
            masked = pattern.sub(hide, masked)
        if masked != line[0]:
            text = text[: line.start()] + masked + text[line.end() :]
        position = found.end()
    return text
