"""What a node keeps of its joining, in `node.json` in its state folder."""

import json
import secrets
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from ailab.core.errors import Misconfigured, Unavailable
from ailab.core.storage import files
from ailab.core.text.cleaning import digest
from machine.node.join_code import Code
from machine.node.joined.connection import Connection
from machine.node.messages import Joining, Welcome

FILE = "node.json"
_ATTEMPTS = 3


@dataclass(frozen=True)
class Membership:
    name: str
    url: str
    pin: str
    credential: str
    # Of the code that it joined with, so that running the same line again changes nothing.
    code_digest: str = ""

    @classmethod
    def load(cls, home: Path) -> Self:
        fix = "On the server, run `ailab node invite NAME`, and here `ailab node join URL CODE`."
        try:
            return cls(**json.loads((home / FILE).read_bytes()))
        except FileNotFoundError:
            raise Misconfigured(f"This machine has not joined: there is no {home / FILE}. {fix}") from None
        except (OSError, ValueError, TypeError) as error:
            raise Misconfigured(f"Cannot read {home / FILE}: {error}. {fix}") from error

    def connect(self) -> Connection:
        return Connection(self.url, self.pin, self.credential)


def join(home: Path, url: str, code: Code) -> Membership:
    server = Connection(url, code.pin)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with files.draft_of(home / FILE, []):  # Before the code is spent, since it works only once.
        pass
    joining = Joining(secret=code.secret, credential=secrets.token_urlsafe(32))
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            name = server.post("join", joining, Welcome).name
            break
        except Unavailable as error:
            if not attempts_left or isinstance(error, Misconfigured):
                raise
            time.sleep(1)
    joined = Membership(name, server.url, code.pin, joining.credential, digest(code.secret))
    files.replace(home / FILE, [json.dumps(asdict(joined), indent=2).encode(), b"\n"])
    return joined
