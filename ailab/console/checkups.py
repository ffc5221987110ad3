from collections.abc import Iterator
from urllib.parse import urlsplit

from django.conf import settings

from ailab.console.models import Notification
from ailab.console.notifier import service_at
from ailab.core import http
from ailab.core.doctor import Finding, checkup, ok, warning


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return http.is_loopback(host) or host in http.EVERYWHERE or host.endswith(".localhost")


@checkup
def notifications() -> Iterator[Finding]:
    if not (urls := settings.AILAB.notify.urls):
        yield ok("Off. Set AILAB_NOTIFY_URLS to get them on a phone.")
        return
    for url in urls:
        service_at(url)
    if is_loopback(settings.AILAB.base_url):
        yield warning("Their links point at loopback, which a phone cannot open. Set AILAB_PUBLIC_URL.")
    if stuck := Notification.objects.filter(due_at__isnull=False, attempts__gt=1).count():
        yield warning(f"{stuck} are not delivered yet. `ailab notify test` shows which URL fails.")
    else:
        yield ok(f"To {len(urls)} URLs")
