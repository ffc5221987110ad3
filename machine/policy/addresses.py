"""The addresses that curl may GET, beside health checks, because the machine's owner listed them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

# No user, no fragment, none of curl's own patterns, and nothing that could climb out of a listed path.
_URL = re.compile(
    r"(?:(?P<scheme>https?)://)?(?P<host>[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-f:]+\])(?::(?P<port>\d{1,5}))?"
    r"(?P<path>/(?!.*(?:\.\.|%2[eEfF5]|%5[cC]))[\w./~%=&?:,+-]*)?",
    re.ASCII,
)


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    path: str

    @classmethod
    def read(cls, text: str) -> "Address | None":
        if not (url := _URL.fullmatch(text)) or int(url["port"] or 0) > 65535:
            return None
        scheme, host = url["scheme"] or "http", url["host"].lower()
        port = int(url["port"] or (443 if scheme == "https" else 80))
        return cls(scheme, "localhost" if host in ("127.0.0.1", "[::1]") else host, port, url["path"] or "/")

    def is_among(self, urls: Iterable[str]) -> bool:
        """A listed URL that ends in `*` stands for all that begin with it."""
        return any(self._is(Address.read(url.removesuffix("*")), or_below=url.endswith("*")) for url in urls)

    def _is(self, listed: "Address | None", *, or_below: bool) -> bool:
        if listed is None or replace(self, path=listed.path) != listed:
            return False
        return self.path.startswith(listed.path) if or_below else self.path == listed.path
