"""Calls to the server, with `http.client`: it takes 12 MB less than httpx, and can check a pin before it sends."""

import http.client
import json
import socket
import ssl
from contextlib import closing, suppress
from functools import cached_property
from typing import TypeVar
from urllib.parse import urlsplit

from pydantic import ValidationError

from ailab.core.errors import AppError, Invalid, Misconfigured, Unavailable
from ailab.core.http import is_loopback, tls_context
from ailab.core.text.phrases import with_facts
from machine.node.join_code import fingerprint
from machine.node.messages import ROOT, Message

Reply = TypeVar("Reply", bound=Message)

PATIENCE = 10
_MOST_BYTES = 64 * 1024 * 1024


class Connection:
    """Any thread may call. Every route may be asked twice, so a kept connection that has gone stale is retried."""

    def __init__(self, url: str, pin: str, credential: str = "") -> None:
        self.url, self.pin, self.credential = url.strip().rstrip("/"), pin, credential
        self._kept: list[http.client.HTTPConnection] = []
        try:
            parts = urlsplit(self.url)
            self._host, self._port, self._is_secure = (
                parts.hostname or "",
                parts.port,
                parts.scheme == "https",
            )
            is_valid = self._host.encode("idna") and parts.scheme in ("http", "https") and not parts.path
        except ValueError:
            is_valid = False
        if not is_valid:
            raise Invalid(f"{url!r} is not the server's address, such as https://192.168.1.20:8085.")
        if not self._is_secure and not is_loopback(self._host):
            raise Invalid(
                "Plain HTTP works only on loopback, since others on the network could read this node's credential. "
                "Use the https address that `ailab node invite` printed."
            )

    def knock(self) -> None:
        try:
            with closing(self._open()):
                pass
        except OSError as error:
            raise self._unreachable(error) from error

    def post(self, route: str, message: Message, reply: type[Reply], *, wait: float = 0) -> Reply:
        """Raises Unavailable if it is worth trying again, and else the server's own error."""
        status, content = self._exchange(
            f"{ROOT}/{route}",
            json.dumps(with_facts(message.model_dump()), ensure_ascii=False).encode(),
            PATIENCE + wait,
        )
        with suppress(ValidationError, ValueError, LookupError, TypeError):
            if status == 200:
                return reply.model_validate_json(content)
            said = json.loads(content)
            error = (Unavailable if status >= 500 or status == 429 else AppError)(
                said["error"], code=said["code"]
            )
            error.status = status
            raise error
        raise Unavailable(f"{self.url} answered HTTP {status}, and not as AI-LAB does. Check the address.")

    def _exchange(self, path: str, body: bytes, timeout: float) -> tuple[int, bytes]:
        try:
            with suppress(IndexError, ConnectionError, ssl.SSLError):
                return self._send(self._kept.pop(), path, body, timeout)
            return self._send(self._open(), path, body, timeout)
        except (OSError, http.client.HTTPException) as error:
            raise self._unreachable(error) from error

    def _send(
        self, link: http.client.HTTPConnection, path: str, body: bytes, timeout: float
    ) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self.credential}", "Content-Type": "application/json"}
        try:
            link.sock.settimeout(timeout)
            link.request("POST", path, body, headers)
            answer = link.getresponse()
            content = answer.read(_MOST_BYTES)
        except BaseException:
            link.close()
            raise
        if link.sock and answer.isclosed():  # Without a socket it would connect again by itself, unchecked.
            self._kept.append(link)
        return answer.status, content

    def _open(self) -> http.client.HTTPConnection:
        link = (
            http.client.HTTPSConnection(self._host, self._port, timeout=PATIENCE, context=self._tls)
            if self._is_secure
            else http.client.HTTPConnection(self._host, self._port, timeout=PATIENCE)
        )
        link.connect()
        shown = link.sock.getpeercert(binary_form=True) if isinstance(link.sock, ssl.SSLSocket) else None
        if self._is_secure and self.pin and fingerprint(shown or b"") != self.pin:
            link.close()
            raise Misconfigured(
                f"The certificate at {self.url} is not the one that the join code names, so nothing was sent. "
                "It is another server, or something stands in between."
            )
        return link

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        if not self.pin:
            return tls_context()
        context = ssl.SSLContext(
            ssl.PROTOCOL_TLS_CLIENT
        )  # The pin takes the place of names, dates and authorities.
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def _unreachable(self, error: Exception) -> Unavailable:
        match error:
            case ssl.SSLCertVerificationError():
                cause = f"its certificate is not trusted ({error.verify_message})"
            case ssl.SSLError():
                cause = "TLS failed, so that may not be the port for nodes"
            case socket.gaierror():
                cause = "the host name is not known"
            case _:
                cause = getattr(error, "strerror", None) or str(error) or "the connection was broken"
        return Unavailable(f"Cannot reach {self.url}: {cause}.")
