"""Where a turn can be sent, in the order to try."""

from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx
from django.conf import settings

from ailab.assistant.models import Backend
from ailab.core.nodes import LOCAL, LOOPBACK
from incidents.intake.history import MODEL_SERVER


@dataclass(frozen=True)
class Target:
    name: str
    url: str
    node: str
    service: str
    model: str
    window: int
    timeout: float
    key: str = field(repr=False)
    reads_evidence: bool = False

    @property
    def host(self) -> str:
        return self.url.partition("//")[2].partition("/")[0].partition("?")[0].rpartition("@")[2]

    @property
    def base(self) -> str:
        url = self.url.rstrip("/").removesuffix("/chat/completions")
        try:
            parts = urlsplit(url)
            _ = parts.port  # httpx does not check its range.
        except ValueError:
            raise httpx.InvalidURL("The host or the port is malformed.") from None
        return url if parts.path else f"{url}/v1"


def from_settings() -> list[Backend]:
    llm = settings.AILAB.llm
    if not llm.url:
        return []
    host = urlsplit(llm.url).hostname or ""
    node = LOCAL if host in LOOPBACK else host
    about = {"node": node, "service": MODEL_SERVER, "key_variable": "AILAB_LLM_KEY"}
    limits = {"context_window": llm.window, "reads_evidence": llm.reads_evidence}
    return [Backend(name="default", url=llm.url, model=llm.model, **about, **limits)]


def _reads_evidence(backend: Backend) -> bool:
    if backend.reads_evidence is None:
        with suppress(ValueError):
            return urlsplit(backend.url).hostname in LOOPBACK
    return bool(backend.reads_evidence)


def targets(profile: str) -> list[Target]:
    stored = Backend.objects.filter(enabled=True).prefetch_related("profile_models")
    found = []
    for backend in sorted([*stored, *from_settings()], key=lambda backend: backend.priority):
        others = backend.profile_models.all() if backend.pk else []
        chosen = next((each for each in others if each.profile == profile), backend)
        about = (backend.name, backend.url, backend.node, backend.service)
        key = settings.AILAB.secret(backend.key_variable)
        found.append(
            Target(
                *about, chosen.model, chosen.context_window, backend.timeout, key, _reads_evidence(backend)
            )
        )
    return found
