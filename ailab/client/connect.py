"""`ailab connect`: configuration on standard output, and what to do with it on standard error."""

import json
import os
import sys
from argparse import Namespace
from urllib.parse import urlsplit

from ailab.client.rest import Server
from ailab.core.config.source import Source

PROFILES = ("auto", "fast", "general", "coding", "reasoning")
_USUAL_WINDOW = 16384
TOKEN = "Make a token on the server, and export it as AILAB_TOKEN: ailab token create {client} --role agent"
OWN_SHELL = "An agent that keeps its own shell on a machine is not supervised there."
OPEN_WEBUI = """The model: Admin Settings > Connections > OpenAI API > Add
  URL      {url}/v1
  Key      the token
  Headers  {{"X-AILAB-Task": "{{{{TASK}}}}"}}

The tools: Admin Settings > Integrations > Add
  Type     MCP (Streamable HTTP)
  URL      {url}/mcp
  Auth     Bearer, with the token"""
FROM_DOCKER = (
    "Run the container with --add-host=host.docker.internal:host-gateway. On Linux it cannot reach loopback, "
    "so start AI-LAB on Docker's bridge: AILAB_PUBLIC_URL=http://172.17.0.1:8084 ailab up --host 172.17.0.1"
)


def opencode(url: str) -> tuple[str, str]:
    token = "{env:AILAB_TOKEN}"
    # Without a limit it asks for 32,000 tokens of output, and never shortens a conversation.
    window = Source.load(os.environ).number("LLM_CONTEXT", _USUAL_WINDOW, most=10**8)
    limit = {"context": window, "output": min(window // 4, 8192)}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "AI-LAB",
        "options": {"baseURL": f"{url}/v1", "apiKey": token},
        "models": {
            f"ailab-router/{profile}": {"name": f"AI-LAB {profile}", "limit": limit} for profile in PROFILES
        },
    }
    tools = {
        "type": "remote",
        "url": f"{url}/mcp",
        "oauth": False,
        "headers": {"Authorization": f"Bearer {token}"},
    }
    # A model that may edit files could turn the shell back on here, or add a plugin.
    permission = {"bash": "deny", "edit": "deny"}
    config = {"provider": {"ailab": provider}, "mcp": {"ailab": tools}, "permission": permission}
    advice = (
        "Save this as opencode.json. It turns off OpenCode's shell, and its editing of files, this one included. "
        f"Set each limit to your model's real window. {OWN_SHELL}"
    )
    return json.dumps(config, indent=2), advice


def claude_code(url: str) -> tuple[str, str]:
    tools = {"type": "http", "url": f"{url}/mcp", "headers": {"Authorization": "Bearer ${AILAB_TOKEN}"}}
    advice = f"Save this as .mcp.json. {OWN_SHELL} Deny its Bash tool."
    return json.dumps({"mcpServers": {"ailab": tools}}, indent=2), advice


def open_webui(url: str) -> tuple[str, str]:
    return OPEN_WEBUI.format(url=url), "If Open WebUI runs in Docker, add --docker."


CLIENTS = {"open-webui": open_webui, "opencode": opencode, "claude-code": claude_code}


def connect(server: Server, options: Namespace) -> int:
    parts = urlsplit(server.url)
    through_gateway = options.docker and parts.hostname in ("localhost", "127.0.0.1", "::1")
    port = f":{parts.port}" if parts.port else ""
    config, advice = CLIENTS[options.client](
        f"{parts.scheme}://host.docker.internal{port}" if through_gateway else server.url
    )
    print(config, flush=True)
    notes = [TOKEN.format(client=options.client)]
    is_already_followed = options.docker and "--docker" in advice
    if advice and not is_already_followed:
        notes.append(advice)
    if through_gateway:
        notes.append(FROM_DOCKER)
    print("\n" + "\n".join(notes), file=sys.stderr)
    return 0
