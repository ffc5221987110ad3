import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from ailab.core.text.phrases import Phrase
from machine.policy.effects import Effects
from machine.policy.judge import Judgement
from machine.policy.plan import Flow, Stage
from machine.policy.roots import within
from machine.policy.verdict import Risk

OVERWRITES = Phrase("overwrites an existing file")
SENSITIVE = re.compile(
    r"(?:^|/)(?:\.env(?:\.[^/]*)?|\.ssh|\.netrc|\.pgpass|id_(?:rsa|dsa|ecdsa|ed25519))(?:/|$)"
    r"|\.(?:env|pem|key|p12|pfx|kdbx|keytab|keyring|jks|ovpn|nmconnection)$|(?:secret|credential|passw|shadow)[^/]*$"
    r"|^/etc/(?:ssl/private|pki/.*private|wireguard|pve/priv|credstore[^/]*|ssh/ssh_host_\w+_key$|mysql/debian\.cnf)"
    r"|^/etc/(?:.*/)?(?:\.?secrets?/|[^/]*token[^/]*$|rclone\.conf|acme\.json|wpa_supplicant[^/]*\.conf|k3s\.yaml)"
    r"|^/etc/(?:kubernetes/[^/]*\.conf|msmtprc|.*/env|.*/key\.json)$|/\.my\.cnf$",
    re.IGNORECASE,
)
_LOGS = "/var/log"


def _secrets(judgement: Judgement) -> list[str]:
    files = [path for path in judgement.shows if SENSITIVE.search(path) and path != "/etc/passwd"]
    return [*files, " ".join(judgement.stage.argv)] if judgement.shows_secrets else files


def concerns(judgement: Judgement, dry_run: bool) -> Iterator[tuple[Risk, str]]:
    stage = judgement.stage
    if stage.script:
        yield Risk.HIGH, Phrase("runs a script")
    elif judgement.call.ports:
        yield (
            Risk.MEDIUM,
            Phrase("connects to a listed address")
            if judgement.call.hosts
            else Phrase("connects to a local port"),
        )
    if judgement.rule.risk is not Risk.LOW:
        yield judgement.rule.risk, Phrase("uses {}", stage.argv[0])
    if _secrets(judgement):
        yield Risk.HIGH, Phrase("reads a file that may hold secrets")
    if not dry_run and overwritten(stage):
        yield Risk.HIGH, OVERWRITES
    elif not dry_run and stage.writes:
        yield Risk.MEDIUM, Phrase("writes in the workspace")


def overwritten(stage: Stage) -> list[str]:
    truncated = {redirect.target for redirect in stage.redirects if redirect.flow is not Flow.APPEND}
    appended = {redirect.target for redirect in stage.redirects} - truncated
    return [path for path in stage.writes if path not in appended and os.path.lexists(path)]


def assess(judgements: Sequence[Judgement], dry_run: bool) -> tuple[Risk, str]:
    """The highest risk of any stage, and a sentence that gives the reasons."""
    found = [concern for judgement in judgements for concern in concerns(judgement, dry_run)]
    if not found:
        return Risk.LOW, Phrase("It only reads.")
    reasons = dict.fromkeys(reason for _, reason in found)
    listed = reduce(lambda one, other: Phrase("{} and {}", one, other), reasons)
    return max((risk for risk, _ in found), key=lambda risk: risk.rank), Phrase("It {}.", listed)


def outside_the_logs(folders: Iterable[str]) -> tuple[str, ...]:
    return tuple(folder for folder in folders if not within(folder, _LOGS))


def effects_of(judgements: Sequence[Judgement]) -> Effects:
    stages = [judgement.stage for judgement in judgements]
    return Effects(
        writes=tuple(path for stage in stages for path in stage.writes),
        overwrites=tuple(path for stage in stages for path in overwritten(stage)),
        scripts=tuple(stage.script.name for stage in stages if stage.script),
        secrets=tuple(each for judgement in judgements for each in _secrets(judgement)),
        searches=outside_the_logs(path for each in judgements for path in each.searches),
        risky=tuple(each.stage.argv[0] for each in judgements if each.rule.risk is Risk.HIGH),
    )
