"""The route that a job calls. Its key is its only credential, so it is no REST view."""

import json
from contextlib import suppress

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from ailab.core.errors import AppError
from ailab.core.rest.errors import error_for
from ailab.core.web.uploads import admits_uploads
from incidents.watchdog import pushes


@admits_uploads(lambda request, key, **_: pushes.check_for(key))
@csrf_exempt
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def push(request: HttpRequest, key: str, exit_code: int = 0) -> HttpResponse:
    # Uptime Kuma's push address is the same, and its scripts say a failure in this way.
    has_failed = exit_code != 0 or request.GET.get("status") == "down"
    try:
        check = pushes.push(key, has_failed=has_failed, log=_log_in(request))
    except AppError as error:
        return error_for(request.path, error)
    return JsonResponse({"ok": True, "state": check.state})


def _log_in(request: HttpRequest) -> str:
    """The body as it is, unless it is JSON with `evidence`, as an event has."""
    with suppress(ValueError, RecursionError):
        match json.loads(request.body):
            case {"evidence": str(text)}:
                return text
            case {"evidence": list(lines)}:
                return "\n".join(map(str, lines))
    return (
        request.body.decode(errors="replace") or request.GET.get("evidence", "") or request.GET.get("msg", "")
    )
