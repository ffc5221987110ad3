"""The SDK's server, made strict about arguments, with a description that fits the node."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import Tool

# A client lists the tools as it starts, and must not wait long for a server that is down.
_PATIENCE = 4
_request: ContextVar[Any] = ContextVar("request")


async def _remember_request(ctx: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    _request.set(ctx)
    return await call_next(ctx)


class StrictServer(MCPServer):
    def __init__(self, instructions: str, what_is_allowed: Callable[[Context], Awaitable[str]]) -> None:
        super().__init__("ailab", instructions=instructions, log_level=None, middleware=[_remember_request])
        self._what_is_allowed = what_is_allowed

    async def list_tools(self) -> list[Tool]:
        allowed = "Call list_policy to see what is allowed."
        with suppress(ToolError, TimeoutError, LookupError):
            async with asyncio.timeout(_PATIENCE):
                allowed = await self._what_is_allowed(
                    Context(request_context=_request.get(), mcp_server=self)
                )
        tools = await super().list_tools()
        for tool in tools:
            tool.input_schema = {**tool.input_schema, "additionalProperties": False}
            if tool.name == "propose_command":
                tool.description = f"{tool.description} {allowed}"
        return tools

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        """The SDK drops an unknown argument, so `host` instead of `node` would run on the wrong machine."""
        for tool in await super().list_tools():
            known = tool.input_schema.get("properties", {})
            if tool.name == name and (unknown := arguments.keys() - known.keys()):
                takes = f"It takes {', '.join(known)}." if known else "It takes none."
                raise ToolError(f"Nothing was done: {name} has no argument {min(unknown)[:100]!r}. {takes}")
        return await super().call_tool(name, arguments, context)
