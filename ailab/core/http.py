"""What every call to another server shares. httpx is imported late, since a joined node may never need it."""

import errno
import json
import os
import re
import socket
import ssl
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from typing import Any

from ailab.core.text.phrases import Phrase

# The addresses that a server listens on for every interface, each with one that reaches it from its own machine.
EVERYWHERE = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}


@cache
def tls_context(*, verify: bool = True) -> ssl.SSLContext:
    """The system's trust store, which is where a homelab keeps its own authority. Loaded once."""
    if not verify:
        import httpx

        return httpx.create_ssl_context(verify=False)
    context = ssl.create_default_context()
    # From 3.13, Python would refuse a home-made authority that lacks extensions which curl and browsers do without.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def own_address() -> str:
    """That of the default route. Connecting a datagram socket sends nothing."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect(("192.0.2.1", 9))
        return str(probe.getsockname()[0])
    return socket.gethostname()


def cause_of(error: BaseException) -> str:
    """A short cause that never quotes a URL or a header, since either may hold a secret."""
    import httpx

    if isinstance(error, httpx.HTTPStatusError):
        return Phrase("Answered HTTP {}", error.response.status_code)
    if isinstance(error, httpx.TimeoutException | TimeoutError):
        return "No answer in time"
    if isinstance(error, httpx.LocalProtocolError | httpx.InvalidURL | UnicodeError):
        return "The URL or the key has characters that HTTP does not allow"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {getattr(error, 'verify_message', None) or error.reason}"
    if isinstance(error, socket.gaierror):
        return Phrase("The host name is not known")
    if isinstance(error, OSError) and error.errno:
        return Phrase("Connection refused") if error.errno == errno.ECONNREFUSED else os.strerror(error.errno)
    # Each layer of httpx wraps the error of the one below.
    inner = (
        error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
    )
    is_wrapper = (
        isinstance(error, httpx.HTTPError | OSError | BaseExceptionGroup)
        or "httpcore" in type(error).__module__
    )
    if inner and is_wrapper:
        return cause_of(inner)
    return str(error) or "The connection was broken"


def error_text(content: bytes) -> str:
    """The message in the error body of an OpenAI-compatible server."""
    try:
        error = json.loads(content)
    except (ValueError, RecursionError):
        return content.decode(errors="replace").strip()
    for name in ("error", "message"):
        error = error.get(name, error) if isinstance(error, dict) else error
    return str(error)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def origin_of(url: str) -> str:
    """Its scheme, host and port, as written. Empty unless it plainly has them, so no two parsers can differ on it."""
    found = re.fullmatch(r"(?is)(https?://(?:[a-z0-9._-]+|\[[0-9a-f:]+\])(?::[0-9]+)?)(?:[/?].*)?", url)
    return found[1].lower() if found else ""


def untagged(model: str) -> str:
    """Ollama lists `qwen` as `qwen:latest`."""
    return model.removesuffix(":latest")


def listed_models(answer: Any) -> set[str]:
    """The names in an answer of /v1/models."""
    return {untagged(str(each["id"])) for each in answer["data"] or []}
