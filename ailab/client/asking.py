"""`ailab ask` and `ailab status`."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from ailab.client import terminal
from ailab.client.commands import SHORT_ID, show
from ailab.client.rest import Server
from ailab.core.text.cleaning import one_line, shorten

_GLANCE = 0.5
_MOST_LISTED = 5


def ask(server: Server, options: Namespace) -> int:
    answer = server.call(
        "POST", "/api/ask", question=" ".join(options.question), conversation=options.conversation
    )
    path, told = f"/api/ask/{answer['id']}", set[str]()
    if options.allow_reads:
        for incident in answer["incidents"]:
            investigation = server.call("GET", f"/api/incidents/{incident}")["investigation"]
            if investigation and investigation["state"] in ("queued", "reading", "waiting"):
                server.call("POST", f"/api/incidents/{incident}/diagnose")
        answer = server.call("GET", path)
    while True:
        for paragraph in (each for each in answer["paragraphs"] if each not in told and not options.json):
            terminal.say(paragraph if paragraph.startswith(" ") or not told else f"\n{paragraph}")
            sys.stdout.flush()
            told.add(paragraph)
        if answer["done"]:
            return show(options, answer, lambda: None)
        time.sleep(_GLANCE)
        answer = server.call("GET", path)


def status(server: Server, options: Namespace) -> int:
    incidents = server.call("GET", "/api/incidents", status="open", limit=_MOST_LISTED)
    incidents["incidents"] = [
        server.call("GET", f"/api/incidents/{each['id']}") for each in incidents["incidents"]
    ]
    state = {
        "mode": server.call("GET", "/api/mode"),
        "nodes": server.call("GET", "/api/nodes")["nodes"],
        "watchdog": server.call("GET", "/api/watchdog"),
        "incidents": incidents,
        "pending": server.call("GET", "/api/commands/pending", limit=_MOST_LISTED),
    }
    return show(options, state, lambda: terminal.say("\n".join(_screen(state))))


def _brief(text: str) -> str:
    return shorten(one_line(text), 150)


def _screen(state: dict[str, Any]) -> Iterator[str]:
    mode, watchdog, pending = state["mode"], state["watchdog"], state["pending"]
    yield f"Mode       {mode['mode']}" + (
        f", until {terminal.when(mode['expires_at'])}" if mode["expires_at"] else ""
    )
    nodes = [each["name"] if each["online"] else f"{each['name']} (away)" for each in state["nodes"]]
    yield f"Nodes      {_brief(', '.join(nodes)) or 'none'}"
    unwell = [check for check in watchdog["details"] if not watchdog["checks"][check["name"]]]
    total = len(watchdog["details"])
    yield f"Checks     {total - len(unwell)} of {total} up. {watchdog['message']}".rstrip()
    for check in unwell[:_MOST_LISTED]:
        yield f"  {check['state']:<9}" + _brief(f"{check['name']}: {check['detail']}")
    yield f"Incidents  {state['incidents']['total']} open"
    for incident in state["incidents"]["incidents"]:
        yield f"  {incident['id']:<9}" + _brief(
            f"{incident['service']} on {incident['node']}: {incident['message']}"
        )
        found = incident.get("diagnosis") or {}
        yield from (f"{'':<11}{_brief(found[part])}" for part in ("cause", "command") if found.get(part))
    yield f"Pending    {pending['total']}"
    for proposal in pending["proposals"]:
        yield f"  {proposal['id'][:SHORT_ID]} {_brief(proposal['command'])}"
