"""What an agent could type instead of a refused command. The policy has the last word on each."""

import re
from collections.abc import Iterator

MOST_REWRITES = 3
_PORT = r".*?(?<![\w.])(\d{1,5})\b.*"
# The whole of a command, and what to try in its place. Earlier ones are nearer.
_REWRITES = [
    (re.compile(pattern, re.DOTALL), replacement)
    for pattern, replacement in [
        (r"(?:sudo|doas)(?: -[nEH]+| -u \S+| --)* (.+)", r"\1"),
        (r"timeout(?: -[ks] \S+| --?\w\S*)* \d\S* (.+)", r"\1"),
        (
            r"(?:time|nohup|command|exec|env|watch(?: -n ?\S+)?|nice(?: -n ?\S+)?|stdbuf(?: -\S+)+) (.+)",
            r"\1",
        ),
        (r"(?:service |/etc/init\.d/)(\S+) status", r"systemctl status \1"),
        (r"systemctl (?:is-active|is-failed|is-enabled)(?: --quiet| -q)?( .+)", r"systemctl status\1"),
        (r"(find .+?) -exec ls .*", r"\1 -ls"),
        (r"printenv", "env"),
        (r"(find .+?) -(?:exec|execdir|ok) .*", r"\1"),
        (r"netstat -\w*r\w*", "ip route"),
        (r"netstat( .*)?", r"ss\1"),
        (r"(ss(?: .*)?) (?:-p|--processes)( .*)?", r"\1\2"),
        (r"(ss(?: .*)? -[a-zA-Z46]*)p([a-zA-Z46]*(?: .*)?)", r"\1\2"),
        (rf"(?:lsof .*-i|fuser ){_PORT}", r"ss -ltnp 'sport = :\1'"),
        (r"lsof .*-i.*", "ss -ltnp"),
        (r"dmesg(?: .*)?", "journalctl -k -n 200 --no-pager"),
        (r"ifconfig(?: .*)?", "ip addr"),
        (r"route(?: -n)?", "ip route"),
        (r"arp(?: -[an]+)?", "ip neigh"),
        (r"mount(?: -l)?", "findmnt"),
        (r"mount(?: -l)?|findmnt", "df -hT"),
        (r"(?:fdisk|parted) -l.*|blkid", "lsblk -f"),
        (r"h?top|btop", "top -b -n 1"),
        (r"h?top(?: .*)?|btop", "ps aux --sort=-%cpu"),
        (r"(?:pgrep|pidof)(?: -\w+)* (\S+)", r"ps -fC \1"),
        (r"(?:less|more|bat|view|vim?|nano)(?: [-+]\S+)* (.+)", r"cat \1"),
        (r"ll( .+)?", r"ls -l\1"),
        (r"tree(?: -L \d+| -\w+)*( .+)?", r"find\1 -maxdepth 2"),
        (r"ncdu(?: -\w+)*( .+)?", r"du -h --max-depth=1\1"),
        (r"(?:rg|ag) (.+)", r"grep -rE \1"),
        (r"egrep (.+)", r"grep -E \1"),
        (r"fgrep (.+)", r"grep -F \1"),
        (r"(?:which|whereis|type|hash)(?: -\w+)* (.+)", r"command -v \1"),
        (r"hostname(?:ctl)?", "uname -n"),
        (r"lsb_release .*", "cat /etc/os-release"),
        (r"apt(?:-cache)? (?:list --installed|policy|show)( .+)?", r"dpkg -l\1"),
        (r"crontab -l", "ls -l /etc/cron.d /var/spool/cron/crontabs"),
        (r"(?:wget|curl) (?:.* )?(['\"]?https?://\S+).*", r"curl -sS -i \1"),
        (r"nc -\w*z\w*(?: -w ?\d+)? (?:localhost|127\.0\.0\.1) (\d+)", r"ss -ltn 'sport = :\1'"),
        (r"((?:docker|podman) logs(?: .*)?) (?:-f|--follow)( .*)?", r"\1\2"),
        (r"(docker|podman) container ((?:inspect|stats|top|port) .*)", r"\1 \2"),
        (r"((?:docker|podman) inspect) (?:.* )?(\w[\w.-]*)", r"\1 \2"),
        (r"(docker|podman)[ -]compose(?: -[fp] \S+)* ps(?: .*)?", r"\1 ps -a"),
        (r"((?:docker|podman) ps)( -a)? .*", r"\1\2"),
    ]
]


def equivalents(command: str) -> Iterator[str]:
    """The nearest first. `sudo netstat -tlnp` takes three steps to become `ss -tln`."""
    latest = [command] if len(command) < 1000 else []
    for _ in range(MOST_REWRITES):
        matches = [
            (pattern.fullmatch(each), replacement) for each in latest for pattern, replacement in _REWRITES
        ]
        latest = list(dict.fromkeys(match.expand(replacement) for match, replacement in matches if match))
        yield from latest
