from collections.abc import Iterator

from ailab.core.doctor import Finding, checkup, ok, warning
from incidents import queries


@checkup
def watchdog() -> Iterator[Finding]:
    seen = queries.watchdog()
    if seen.stale:
        yield warning(seen.message)
    elif not seen.details:
        yield ok("Running, with no checks. Add some in the admin, or with `ailab checks apply`.")
    elif stale := [check.name for check in seen.details if check.checked_at and check.is_stale]:
        yield warning(f"Stale checks: {', '.join(stale)}. Start the worker of the node that probes them.")
    else:
        yield ok(f"{sum(seen.checks.values())} of {len(seen.details)} checks are up")
