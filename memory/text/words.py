"""Text as the keyword side and the embedder read it."""

import re
import zlib
from functools import lru_cache

import snowballstemmer

from ailab.core.text.cleaning import fold

# Without "not", "up", "down" and "out", which carry meaning here.
STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been being but by can could did do does for from had
    has have he her his how i if in into is it its me my of on or our she so some than that the their them
    then there these they this to us was we were what when where which while who why will with would you your
    al algo como con cual cuando cuanto de del donde el ella en era es esa ese eso esta estan este esto fue
    ha han hay la las le lo los mas mi muy nos o para pero por que quien se ser si sin son su sus te tu un
    una uno y ya yo""".split()
)
AT = frozenset("on at in en node nodo host server servidor machine maquina equipo".split())
ARTICLES = frozenset("the my el la mi".split())
CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
MARKUP = re.compile(r"[#*`>{}\[\]|]+|-{3,}")
LINK = re.compile(r"<?https?://\S+")
WORD = re.compile(r"[^\W_]+")
TOKEN = re.compile(r"[^\W_]+(?:[-._][^\W_]+)*")
# gpu-17, gpu-b, pve2: a family, and what tells its members apart.
NUMBERED = re.compile(r"([a-z][a-z-]*?[a-z])(?:-?\d+|-[a-z])")
# Only what is plainly a domain: web.prod and web.staging are two nodes.
DOMAIN = re.compile(
    r"\.(?:lan|local|localdomain|home|home\.arpa|internal|fritz\.box|[\w-]{1,63}\.(?:ts\.net|com|net|org|dev|io|es))$"
)
VOLATILE = re.compile(
    r"\d{4}-\d\d-\d\d(?:[t ][\d:.,]+(?:z|[+-]\d\d:?\d\d)?)?|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?"
    r"|\b[0-9a-f]{8}-[0-9a-f-]{27}\b|\b(?:0x)?[0-9a-f]{12,}\b|\b\d{9,}(?:\.\d+)?"
    r"|(?<![\w.:-])\d{1,12}(?:[.,]\d+)? ?(?:%|(?:[mn]?s|sec|seconds|segundos|min|[kmgt]i?b)\b)"
    r"|\b(?:pid|process|attempt|retry|intento)[ =#:]{1,3}\d+|(?<=\w)\[\d+\]"
)


def prose(text: str) -> str:
    """Without the links and markup that dilute an embedding."""
    return " ".join(MARKUP.sub(" ", CAMEL_HUMP.sub(" ", LINK.sub("", text))).split()) or text.strip()


def wording(text: str) -> str:
    """What two copies of an event share: everything but times, ids and measurements."""
    return " ".join(VOLATILE.sub("#", fold(text)).split())


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    # The English stemmer also joins Spanish plurals, and a query's language need not be guessed.
    return (
        str(snowballstemmer.stemmer("english").stemWord(word)) if word.isalpha() and len(word) < 40 else word
    )


def tokens(text: str) -> list[str]:
    """Words, with names such as `gpu-17` and `10.0.0.5` kept whole."""
    return TOKEN.findall(fold(text))


def keywords(text: str) -> list[str]:
    words = [stem(word) for word in WORD.findall(fold(CAMEL_HUMP.sub(" ", text))) if word not in STOP_WORDS]
    return words + [
        name for name in map(without_domain, tokens(text)) if not name.isalnum() and is_name(name)
    ]


def is_name(token: str) -> bool:
    return bool(family(token)) or any(map(str.isdigit, token))


def without_domain(name: str) -> str:
    return DOMAIN.sub("", name) if "." in name else name


def family(name: str) -> str:
    match = NUMBERED.fullmatch(without_domain(name)) if len(name) < 64 else None
    return match[1] if match else ""


def term_id(collection: str, term: str) -> int:
    return zlib.crc32(f"{collection} {term}".encode())


def passages(text: str, window: int) -> list[str]:
    """As much of the start as a model of `window` tokens reads, then overlapping passages to the end."""
    text, head = prose(text), int(window * 3.5)
    if len(text) <= head:
        return [text]
    size = min(head, 600)
    # Dense text fills the window early, so the passages start well before the head's end.
    starts = range(head * 2 // 3, len(text) - size // 5, size * 4 // 5)
    return [
        text[:head],
        *(text[start : start + size].partition(" ")[2] or text[start:][:size] for start in starts),
    ]


def node_key(name: str) -> str:
    """People write nas-1, nas1 and nas-1.lan alike."""
    return without_domain(fold(name)).replace("-", "")


def places(text: str) -> set[str]:
    """What may name a node. A plain word, such as "media", does only after "on" or the like."""
    words = [token for token in tokens(text) if token not in ARTICLES]
    return {
        node_key(word)
        for before, word in zip(["", *words], words, strict=False)
        if not word.isalpha() or before in AT
    }
