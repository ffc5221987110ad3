"""Masks recognisable secrets. Every pattern runs in time linear in the text."""

from typing import Any

import regex

from ailab.core.text.cleaning import is_long, storable
from ailab.core.text.phrases import keeps_facts
from ailab.core.text.secret_options import mask_options

MASK = "[REDACTED]"

# Where a token can begin. Inside a JSON string, a line break is the two characters \n.
START = r"(?:(?<![\w-])|(?<=\\[nrt]))"
SECRET_NAME = (
    r"(?:password|passwd|passphrase|contrase(?:ñ|n)a|secret|token|credentials?"
    r"|(?:api|access|secret|private|auth|master|encryption)[_-]?key)"
)

# "Cannot refresh the token: connection refused", or "Wrong password: reset it in the vault".
PROSE = (
    r"(?<=\b(?:wrong|bad|expired|invalid|incorrect|missing|revoked|stale|lost) )\w{1,12}: [a-z]{1,12} "
    r"(?:it|them|an?|the|your|again|later|in an?)\b"
    r"|(?<=\(using )password: (?:yes|no)\)"
    r"|(?<![\w-])(?:token|credentials?|password|passphrase|secret|contrase(?:ñ|n)a|api.?key): "
    r"(?:connection|invalid|expired|failed|missing|permission|access|timed|unable|cannot|no|not|reset|rotated?"
    r"|changed?|renew(?:ed)?|regenerated?|updated?|check|try|use|ask|see|set|it|is|was|had|has|must|please|too"
    r"|authentication|wrong|incorrect|se|hay|ha|es|est[aá]|era|caduc\w{1,3}|restabl\w{1,8}|c[aá]mbi\w{1,6}"
    r"|renov\w{1,5}|revis\w{1,4}|usar?|ver|pedir|falta) [^\W\d]"
)
# In configuration files: names too short to trust inside another word, and directives without an equals sign.
_SHORT_NAME = (
    r"(?:(?<=_)(?:pass|pwd?)|psk|presharedkey|bindpw|rootpw|key[_-]data|secret[_-]key[_-]base|app_key)"
)
_DIRECTIVE = r"(?:requirepass|masterauth|auth[_-]pass|bindpw|rootpw|wpa-psk|r[ow]community6?)"
_IN_AN_OPTION = (
    r"(?:(?<=[-._])(?<!(?:ask|no|one|two|single|multi|proxy|first|second)-)(?:pass|pwd?|psk)"
    r"|storepass|keypass|secret-id|join-key)"
)
_IN_A_QUERY = (
    r"pass|pwd?|pswd|passkey|key|auth|sig|signature|x-amz-signature|jwt|sid|session(?:_?id)?|loginpas"
)
_SQL_TEXT = (
    r"(?: ?password)?(?: ?\( ?|\s{1,8})[EN]?"
    r"(?:'((?:[^'\n\\]|''|\\.){1,500}+)(?=')|\$\$([^\n]{1,500}?)(?=\$\$)|\"([^\"\n]{1,500})(?=\"))"
)
_SETTING = r"(?:yes|no|on|off|true|false|none|null)\b|\[REDACTED|[\"']?(?:/|\w+://)"
_VERDICT = r"(?:required|expired|changed|failed|incorrect|invalid|missing|mismatch|reset)\b"
_VALUE = r"(\"[^\"\n]{1,500}\"|'[^'\n]{1,500}'|[^\s\"';]+)"
# Each pattern's last matched group is the secret, and what precedes it is kept.
PATTERNS = [
    regex.compile(pattern, regex.IGNORECASE if any_case else 0)
    for any_case, pattern in [
        (
            False,
            r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?s:.*?)(?:-----END [A-Z ]{0,50}-----|\Z))",
        ),
        (False, START + r"(ailab_[\w-]{30,}|sk-[\w-]{20,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{10,})"),
        (False, START + r"(gh[pousr]_\w{30,}|github_pat_\w{30,}|hf_[A-Za-z0-9]{30,}|[sr]k_live_\w{16,})"),
        (False, START + r"((?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|tskey-[\w-]{20,}|glsa_\w{30,})"),
        (False, START + r"(eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,})"),
        (False, r"(?<!\d)\d{8,10}:(AA[\w-]{33})"),
        (False, r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{20,})"),
        (False, r"/api/push/([\w-]{8,})"),
        (False, r"(?:hc-ping\.com|/api/webhook|/ping)/([\w-]{20,})"),
        (False, r"://[^\s:/@]{0,200}(?:@[\w.-]{1,100})?:([^\s/]{1,200})(?=@)"),
        (False, r"\brediss?://([^\s:/@]{1,200})(?=@)"),
        (False, r"\brtmps?://[^\s/]{1,200}/(?:live2|app)/([\w-]{6,200})"),
        # With a slash in the password. On the web, digits there are a port, and the rest is a path.
        (
            False,
            r"(?!(?<=https?)://[^\s:/@]{0,200}:\d{1,5}/)"
            r"://[^\s:/@\[]{0,200}:([^\s\"'@]{1,200}+)(?=@(?!sha256:)[\w\[])",
        ),
        (False, r"://([\w-]{24,200})(?=@)"),
        (False, r":([^\s:]{1,200})(?=@(?:tcp|unix)\()"),
        (False, r"\b(?:tgram|pover|gotifys?|discord|slack|pbul)://([^\s\"']{8,})"),
        (True, rf"[?&](?:{_IN_A_QUERY})=([^\s&#\"']{{1,2000}})"),
        # Subsonic's password, and the token and salt that stand for it. Elsewhere these letters are a page or a time.
        (False, r"[?&][pts]=(?<=/rest/\w{1,40}(?:\.view)?\?\S{0,500})([^\s&#\"']{1,500})"),
        (False, r"[?&]p=(?!\d{1,6}\b|/|%2[Ff])([^\s&#\"']{1,500})"),
        (True, r"\b(?:set-)?cookie[\"']?: ?\[?[\"']?[\w.-]{1,100}=([^\n\"']{1,4000})"),
        # Statements that a database logs when they fail.
        (
            True,
            rf"\b(?:password(?: for \S{{1,200}} ?=)?"
            rf"|identified(?: (?:with|via) \w{{1,50}})? (?:by|as|using)){_SQL_TEXT}",
        ),
        (
            True,
            r"\bidentified by (?!password\b|random\b|[\"'\[]|(?:an?|the|its)\b)"
            r"(?<=\buser \S{1,100} identified by )([^\s;]+)",
        ),
        (True, r"\"auth\" (?:\"[^\"\n]{1,200}\" )?\"([^\"\n]{1,500})(?=\")"),
        (
            True,
            r"\b(?:acl setuser|(?m:^)user(?= \S{1,100} (?:on|off) )) \S{1,100} (?:[^\s>]{1,100} ){0,8}>(\S+)",
        ),
        (False, rf"\blogin \S{{1,100}} password (?!{_VERDICT})(\S+)"),
        (
            False,
            r"(?<![\w-])[A-Z][A-Z0-9_]{0,60}(?:(?<!BY|COM)PASS|CLI_AUTH|(?<!PUBLIC|PUB|GPG)_KEY)=[\"']?(?!/)([^\s\"']+)",
        ),
        (False, r"(?:-o |-d [\"']?)pass=([^\s,&\"']+)|\bpwd ?: ?[\"']([^\"'\n]{1,500})"),
        (False, r"\becho [\"']?([^\s\"'$]{1,200})(?=[\"']? ?\| ?(?:sudo -S|[^|\n]{0,200}--password-stdin))"),
        (False, r"\bAuthorization: ([\w+/=.-]{1,500})(?=[\"']|\r?(?m:$))"),
        (False, r"(?m)^[\w.*-]{1,100}:(?:\d{4,5}|\*):[\w*-]{1,100}:[\w.*-]{1,100}:(\S{1,500})$"),
        (False, r"\becho [\"']?[\w.-]{1,50}:([^\s\"']{1,200})(?=[\"']? ?\| ?(?:sudo )?chpasswd)"),
        (
            True,
            r"authorization[\"']?[ \t]{0,8}[:=][ \t]{0,8}[\"']?"
            r"(?:bearer|basic|token|api-?key|bot|negotiate) ([^\s\"']+)",
        ),
        (True, r"\bbearer ([\w.~+/=-]{20,})"),
        (
            True,
            rf"(?!{PROSE}){SECRET_NAME}\\?[\"']?[ \t]{{0,8}}(?:=>|[:=])[ \t]{{0,8}}"
            r"(?:\\\"([^\"\n]{1,500})(?=\\\")|\"([^\"\n]{1,500})(?=\")|'([^'\n]{1,500})(?=')|([^\s\"'&]+))",
        ),
        (
            True,
            rf"(?<!\w)--?[a-z._-]{{0,40}}(?:{SECRET_NAME}|{_IN_AN_OPTION}) (?!-)"
            rf"(\"[^\"\n]{{1,500}}\"|'[^'\n]{{1,500}}'|\S+)",
        ),
        (True, rf"(?<!\w)--?[a-z._-]{{0,40}}{_IN_AN_OPTION}=(\S+)"),
        # An option and its value in a list of words, as `docker inspect` and /proc give them.
        (
            True,
            rf"--[a-z-]{{0,20}}(?:{SECRET_NAME}|{_DIRECTIVE}|{_IN_AN_OPTION})"
            rf"(?:[\x00␀]|\",\s{{0,40}}\")(?!-)([^\x00␀\"\n]+)",
        ),
        (True, r"(?:,pass=|\bstats auth [^\s:]{1,100}:)([^\s,]+)"),
        (
            True,
            rf"(?<![^\W_]){_SHORT_NAME}[\"']?[ \t]{{0,8}}(?:=>?|:(?=[ \"']))"
            rf"[ \t]{{0,8}}(?!{_SETTING}){_VALUE}",
        ),
        (True, rf"(?<!\w){_DIRECTIVE}[ \t]{{1,40}}(?!=){_VALUE}"),
        # `password hunter2` alone on its line, which grep or diff may have marked. Prose has more words.
        (
            True,
            r"(?m)(?:^|(?<=[:+-]))[ \t#]{0,40}+[\w.-]{0,40}?(?:password|passwd|secret|token|api_?key)[ \t]{1,40}+"
            rf"(?!{_SETTING}|{_VERDICT})"
            r"(\"[^\"\n]{1,500}\"|[^\s;=]\S{0,500}?)(?=;?[ \t\r]{0,8}$)",
        ),
        (True, rf"<[\w:-]{{0,30}}{SECRET_NAME}>([^<]{{1,500}})(?=</)"),
        (
            True,
            rf"{SECRET_NAME}[\"'][ \t]{{0,8}}(?:,|=>|value=)[ \t]{{0,8}}"
            rf"[\"']([^\"'\n]{{1,500}})(?=[\"'][ \t]{{0,8}}[),;/])",
        ),
        (False, r"(?<![\w$])(\$(?:[156y]|2[aby]|gy|apr1|argon2id?)\$[\w./$=,+-]{16,})"),
        # The first start prints the admin's password, and a unit sends that to the journal.
        (False, r"Password {3}([0-9a-f]{20})\b"),
    ]
]
# Too short to be a token, and with nothing that could set a value. Most names of nodes and services are.
_PLAIN_NAME = regex.compile(r"[a-z0-9_.-]{0,14}")
SECRET_KEY = regex.compile(rf"(?:{SECRET_NAME}|authorization)$", regex.IGNORECASE)
KEY_END = regex.compile(r"-----END [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----")
BASE64_LINE = regex.compile(r"(?<![A-Za-z0-9+/=])[A-Za-z0-9+/=]{16,}$", regex.MULTILINE)


def hide(match: regex.Match[str]) -> str:
    assert match.lastindex
    return match.string[match.start() : match.start(match.lastindex)] + MASK


@keeps_facts
def redact(text: str) -> str:
    if _PLAIN_NAME.fullmatch(text):
        return text
    concurrent = is_long(text)
    for pattern in PATTERNS:
        text = pattern.sub(hide, text, concurrent=concurrent)
    text = mask_options(text, hide)
    # `tail` shows the end of a private key without its first line.
    *before_ends, rest = KEY_END.split(text)
    return "".join(BASE64_LINE.sub(MASK, part) + MASK for part in before_ends) + rest


def redact_json(value: Any, name: str = "") -> Any:
    """A JSON value made storable, with secrets masked in its text and under keys that name one."""
    if isinstance(value, dict):
        return {storable(str(key)): redact_json(each, str(key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [redact_json(each, name) for each in value]
    if isinstance(value, str):
        return MASK if value and SECRET_KEY.search(name[-40:]) else redact(storable(value))
    is_number = isinstance(value, int) and not isinstance(value, bool)
    return MASK if is_number and SECRET_KEY.search(name[-40:]) else value
