"""The probes. They run side by side, and each ends by its deadline whatever the other side does."""

import asyncio
import json
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ailab.core.config.current import current_config
from ailab.core.http import cause_of, listed_models, tls_context, untagged
from ailab.core.text.phrases import Phrase, joined
from machine.probes.containers import container_state
from machine.probes.results import Outcome, Result, Target, unknown
from machine.probes.units import unit_state

if TYPE_CHECKING:
    import httpx

MOST_BYTES = 1024 * 1024
# Each probe holds a descriptor, and a process usually gets 1,024.
AT_ONCE = 500
FULL = 99
# Seconds: that a probe has to itself, more for one that starts a program, and the most for all of them together.
_HEAD_START, _PROGRAMS_HEAD_START, LONGEST_QUEUE = 0.005, 0.1, 4
_OF_A_SERVICE = {"unit": unit_state, "container": container_state}

# A stale network mount blocks its caller for good, so only one thread at a time may ask.
being_measured: set[str] = set()


class Forecast(Phrase):
    """A warning of what is to come."""


class Failure(Exception):
    pass


def probe_all(checks: Sequence[Target]) -> list[Outcome]:
    if not checks:
        return []

    async def together() -> list[Outcome]:
        """Each gets a head start on the next. Begun all at once, each would be timed with the work of all."""
        slots, begun = asyncio.Semaphore(AT_ONCE), []
        for check in checks:
            begun.append(asyncio.create_task(probe(check, slots)))
            head_start = _PROGRAMS_HEAD_START if check.kind in _OF_A_SERVICE else _HEAD_START
            await asyncio.wait(begun[-1:], timeout=min(head_start, LONGEST_QUEUE / len(checks)))
        return await asyncio.gather(*begun)

    if any(check.kind in ("http", "model") for check in checks):
        tls_context()  # Loading it takes longer than some slow thresholds.
    # Unlike asyncio.run, closing the loop does not wait for a name lookup or a disk that hangs.
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(AT_ONCE, "probe"))
    try:
        return loop.run_until_complete(together())
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


async def probe(check: Target, slots: asyncio.Semaphore) -> Outcome:
    if check.kind not in PROBES and check.kind not in _OF_A_SERVICE:
        return unknown("this node's release has no such kind of check")
    async with slots:
        start = time.monotonic()
        outcome = await _in_time(check)
    if outcome.result is not Result.UP:
        return outcome
    took = time.monotonic() - start
    if check.slow_after and took > check.slow_after:
        return replace(
            outcome, result=Result.DEGRADED, detail=Phrase("Slow: answered in {} ms", f"{took * 1000:.0f}")
        )
    return replace(outcome, detail=Phrase("Answered in {} ms", f"{took * 1000:.0f}"))


async def _in_time(check: Target) -> Outcome:
    ask = _OF_A_SERVICE.get(check.kind)
    try:
        async with asyncio.timeout(check.timeout):
            if ask:
                return await asyncio.to_thread(ask, check.target, check.timeout)
            flaw = await PROBES[check.kind](check)
            return Outcome(Result.DEGRADED if flaw else Result.UP, str(flaw), isinstance(flaw, Forecast))
    except TimeoutError:
        why: str = Phrase("No answer within {} s", f"{check.timeout:g}")
    except (Failure, OSError, ValueError) as error:
        why = cause_of(error)
    # Then it is systemd or the engine that has failed to answer, and not the service.
    return unknown(why) if ask else Outcome(Result.DOWN, why)


@dataclass(frozen=True)
class _Page:
    body: bytes
    encoding: str | None
    # Says where it was sent, if it was redirected.
    detour: str
    # What is wrong with its certificate, if anything.
    flaw: str


async def _get(check: Target, url: str, *, read: bool) -> _Page:
    import httpx  # A joined node may have no check that needs it.

    headers = {"Accept-Encoding": "identity", "User-Agent": "AI-LAB watchdog"}
    if key := current_config().secret(check.key_variable):
        headers["Authorization"] = f"Bearer {key}"
    client = httpx.AsyncClient(verify=tls_context(verify=check.verify_tls), timeout=None, trust_env=False)
    try:
        async with (
            client,
            client.stream("GET", url, headers=headers, follow_redirects=check.follow_redirects) as answer,
        ):
            return await _page_of(check, answer, read=read)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Failure(cause_of(error)) from error


async def _page_of(check: Target, answer: "httpx.Response", *, read: bool) -> _Page:
    detour = _detour(answer)
    if answer.status_code != check.status if check.status else answer.status_code >= 400:
        raise Failure(joined(detour, Phrase("Answered HTTP {}", answer.status_code)))
    flaw, body = _expiry_of(answer, check.certificate_days), bytearray()
    if read:
        async for chunk in answer.aiter_bytes():  # Some servers compress whatever they are asked.
            if len(body := body + chunk) > MOST_BYTES:
                raise Failure("The answer is longer than 1 MiB")
    return _Page(bytes(body), answer.charset_encoding, detour, flaw)


def _expiry_of(answer: "httpx.Response", days: int) -> str:
    connection = answer.extensions["network_stream"].get_extra_info("ssl_object")
    if not days or connection is None:
        return ""
    from cryptography import (
        x509,  # Python's own reader gives nothing for a certificate that it has not verified.
    )

    certificate = x509.load_der_x509_certificate(connection.getpeercert(True))
    ends, lifetime = (
        certificate.not_valid_after_utc,
        certificate.not_valid_after_utc - certificate.not_valid_before_utc,
    )
    # ACME clients renew with a third of its life left. A warning before that would be about every certificate.
    warning = timedelta(days) if timedelta(days) <= lifetime / 3 else lifetime / 6
    if (left := ends - datetime.now(UTC)) > warning:
        return ""
    when = f"{ends:%Y-%m-%d %H:%M} UTC"
    if left > timedelta():
        return Forecast("Its certificate expires on {}", when)
    return Forecast("Its certificate expired on {}", when)


def _detour(answer: "httpx.Response") -> str:
    """Without the query, where a login puts its secrets."""
    if not (answer.next_request or answer.history):
        return ""
    url = (answer.next_request or answer.request).url
    place = f"{url.host}{url.path[:200]}"
    if answer.next_request:
        return Phrase("Redirected to {}, which is not followed.", place)
    return Phrase("Redirected to {}.", place)


async def http(check: Target) -> str:
    page = await _get(check, check.target, read=bool(check.contains))
    if not check.contains:
        return page.flaw
    from bs4 import UnicodeDammit  # It is large, and few checks need it.

    encodings = ["utf-8", page.encoding or "cp1252", "latin-1"]
    text = UnicodeDammit(page.body, user_encodings=encodings).unicode_markup if page.body else ""
    if check.contains not in (text or ""):
        raise Failure(joined(page.detour, Phrase("The answer does not contain “{}”", check.contains)))
    return page.flaw


async def model(check: Target) -> str:
    """Only lists the models, because a completion would make the server load one."""
    base = check.target.rstrip("/").removesuffix("/models")
    page = await _get(check, f"{base}/models" if urlsplit(base).path else f"{base}/v1/models", read=True)
    try:
        listed = listed_models(json.loads(page.body))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Failure(joined(page.detour, Phrase("The answer is not a list of models"))) from None
    missing = check.model and untagged(check.model) not in listed
    return Phrase("The model {} is not listed", check.model) if missing else page.flaw


async def tcp(check: Target) -> str:
    address = urlsplit(f"//{check.target}")
    _, writer = await asyncio.open_connection(address.hostname, address.port)
    writer.close()
    return ""


async def disk(check: Target) -> str:
    key = f"{check.pk}:{check.target}"
    if key in being_measured:
        raise Failure(f"{check.target} does not answer")
    being_measured.add(key)

    def measure() -> tuple[float, float]:
        try:
            usage, files = shutil.disk_usage(check.target), os.statvfs(check.target)
        finally:
            being_measured.discard(key)
        # Btrfs and some network disks have no fixed number of inodes, and say that they have none.
        inodes = 1 - files.f_favail / files.f_files if files.f_files else 0
        return 100 * usage.used / max(usage.used + usage.free, 1), 100 * inodes

    used, inodes = await asyncio.to_thread(measure)
    if used >= max(FULL, check.full_percent):
        raise Failure(Phrase("The disk of {} is full: {} used", check.target, f"{used:.0f}%"))
    if inodes >= max(FULL, check.full_percent):
        raise Failure(Phrase("The disk of {} has run out of inodes: {} used", check.target, f"{inodes:.0f}%"))
    if used >= check.full_percent:
        return Phrase("The disk of {} is nearly full: {} used", check.target, f"{used:.0f}%")
    if inodes >= check.full_percent:
        return Phrase("The disk of {} is running out of inodes: {} used", check.target, f"{inodes:.0f}%")
    return ""


PROBES = {"http": http, "tcp": tcp, "disk": disk, "model": model}
