"""The MCP server. Its tools are callers of the REST routes, so they can do nothing that a token cannot."""
