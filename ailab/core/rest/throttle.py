"""Each token's rate limit: a bucket of one minute's requests, kept by each web process."""

import threading
import time
from typing import Any

from django.conf import settings
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from ailab.core.errors import TooMany
from ailab.core.models import Token

lock = threading.Lock()
# By token: how many requests were left, and when.
buckets: dict[str, tuple[float, float]] = {}


def spend(token: Token) -> None:
    most, now = settings.AILAB.rate_limit, time.monotonic()
    with lock:
        left, then = buckets.get(token.digest, (most, now))
        left = min(most, left + (now - then) * most / 60)
        buckets[token.digest] = (left - 1 if left >= 1 else left, now)
    if left < 1:
        raise TooMany(f"This token may make {most} requests a minute. Slow down.", code="rate_limited")


class TokenThrottle(BaseThrottle):
    def allow_request(self, request: Request, view: Any) -> bool:
        if isinstance(request.auth, Token):
            spend(request.auth)
        return True
