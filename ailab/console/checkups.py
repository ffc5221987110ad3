from collections.abc import Iterator

from django.conf import settings

from ailab.console.models import Notification
from ailab.console.notifier import dead_links, service_at
from ailab.core.doctor import Finding, checkup, ok, warning


@checkup
def notifications() -> Iterator[Finding]:
    if not (urls := settings.AILAB.notify.urls):
        yield ok("Off. Set AILAB_NOTIFY_URLS to get them on a phone.")
        return
    for url in urls:
        service_at(url)
    if problem := dead_links():
        yield warning(problem)
    if stuck := Notification.objects.filter(due_at__isnull=False, attempts__gt=1).count():
        yield warning(f"{stuck} are not delivered yet. `ailab notify test` shows which URL fails.")
    else:
        yield ok(f"To {len(urls)} URLs")
