import os
import ssl
from dataclasses import dataclass, field
from typing import Any, Self

import httpx

from ailab.core.config.source import Source
from ailab.core.errors import AppError, Misconfigured, Unavailable
from ailab.core.http import cause_of, tls_context

# The longest wait that is asked of the server, and the longest that any call may take.
LONGEST_WAIT, DEADLINE = 45, 55
UNFINISHED = ("pending", "approved", "running")


class ServerError(AppError):
    def __init__(self, status: int, body: dict[str, Any]) -> None:
        super().__init__(body["error"], code=body.get("code"))
        self.status, self.body = status, body


@dataclass(frozen=True)
class Server:
    url: str
    token: str = field(repr=False)

    @classmethod
    def from_environment(cls, *, needs_token: bool = True) -> Self:
        source = Source.load(os.environ)
        nearby = f"http://127.0.0.1:{source.port}"
        token = source.text("TOKEN")
        if needs_token and not (token and token.isascii() and token.isprintable()):
            raise Misconfigured(
                "Set AILAB_TOKEN to a token, and run this without sudo. On the server: "
                "ailab token create NAME --role agent, or --role approver to decide"
            )
        return cls(
            source.url("URL", "http", "https").rstrip("/") or source.origin("PUBLIC_URL") or nearby, token
        )

    @property
    def options(self) -> dict[str, Any]:
        # Loading the trust store takes longer than the rest of a command, so plain HTTP gets an empty one.
        verify = tls_context() if self.url.startswith("https") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        headers = {"Authorization": f"Bearer {self.token}"}
        return {
            "base_url": self.url,
            "headers": headers,
            "timeout": DEADLINE,
            "verify": verify,
            "trust_env": False,
        }

    def call(self, method: str, path: str, **fields: Any) -> Any:
        try:
            with httpx.Client(**self.options) as client:
                return self.read(client.request(method, path, **arguments(method, fields)))
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise self.unreachable(error) from error

    def unreachable(self, error: Exception) -> Unavailable:
        return Unavailable(
            f"AI-LAB at {self.url}: {cause_of(error)}. Start it, or set AILAB_URL.", code="unreachable"
        )

    def read(self, response: httpx.Response) -> Any:
        try:
            body = response.json()
        except ValueError:
            body = None
        if not isinstance(body, dict) or not (response.is_success or "error" in body):
            raise Unavailable(
                f"{self.url} answered HTTP {response.status_code}, and not as AI-LAB does. Check AILAB_URL."
            )
        if not response.is_success:
            raise ServerError(response.status_code, body)
        return body


def arguments(method: str, fields: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in fields.items() if value is not None}
    return {"params" if method == "GET" else "json": given}
