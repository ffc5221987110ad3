"""Released names that AI-LAB no longer uses."""

from collections.abc import Mapping

from ailab.core.web.asgi import Application, Message, Receive, Send


async def read_body(receive: Receive) -> bytes:
    parts = [await receive()]
    while parts[-1].get("more_body"):
        parts.append(await receive())
    return b"".join(part.get("body", b"") for part in parts)


def by_prefix(mounted: Mapping[str, Application], default: Application) -> Application:
    """Chooses an application by the first segment of the path."""

    async def dispatch(scope: Message, receive: Receive, send: Send) -> None:
        await mounted.get(scope["path"][1:].partition("/")[0], default)(scope, receive, send)

    return dispatch
