"""Whether a sed script or an awk program only prints.

This gives an early, clear refusal. It is the kernel that keeps them to the files that the plan names.
"""

import re

# Groups are atomic, `(?>…*)`, and not possessive, `…*+`, which `re` gets wrong before Python 3.11.5.
_REGEX = r"(?>(?:\[\^?\]?(?>(?:\[:\w+:\]|[^\]\n])*)\]|\\.|(?!(?P={0}))[^\\\n])*)"
_TEXT = r"(?>(?:\\.|(?!(?P={0}))[^\\])*)"
_ADDRESS = re.compile(
    rf"[\s;]*+(?:[+~]?\d+(?:~\d+)?|\$|(?:\\|(?=/))(?P<d>[^\\\n]){_REGEX.format('d')}(?P=d)[IM]*+)[ \t]*+,?",
    re.DOTALL,
)
_COMMAND = re.compile(
    r"[\s;!]*+(?:[{}pPdDnNgGhHxzF=]|[lqQ][ \t]*+\d*+|[:btT][ \t]*+\w*+|[aic#](?>(?:\\\n|[^\n])*)|\Z"
    rf"|[sy](?P<d>[^\\\n]){_REGEX.format('d')}(?P=d){_TEXT.format('d')}(?P=d)[gpiImM\d]*+)",
    re.DOTALL,
)
_AWK_LITERAL = re.compile(
    r'"(?>(?:\\.|[^"\\\n])*)"|(?:^|(?<=[(,~!{};&|\n=]))[ \t]*+/(?>(?:\\.|[^/\\\n])+)/|#[^\n]*'
)
_AWK_REACHES_OUT = re.compile(r"\bsystem\b|\bARGV\b|@|(?<!\|)\|(?!\|)|\bgetline\b[^;{}\n<)]{0,200}<")
_AWK_PIECE = re.compile(r"\bprintf?\b|>(?!=)|[(){};\n]")


def sed_only_prints(script: str) -> bool:
    position = 0
    while position < len(script):
        if not (piece := _ADDRESS.match(script, position) or _COMMAND.match(script, position)):
            return False
        position = piece.end()
    return True


def awk_only_prints(program: str) -> bool:
    code = _AWK_LITERAL.sub('""', re.sub(r'>\s*"/dev/std(?:out|err)"', "", program))
    depth, printing_at = 0, None
    for piece in _AWK_PIECE.findall(code):
        depth += {"(": 1, ")": -1}.get(piece, 0)
        if piece == ">" and depth == printing_at:
            return False
        if piece not in "()>":
            printing_at = depth if piece.startswith("print") else None
    return not _AWK_REACHES_OUT.search(code)
