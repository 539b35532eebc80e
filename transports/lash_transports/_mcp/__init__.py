"""MCP servers as toolkits, on the official SDK."""

from ._server import McpServer

__all__ = ["McpServer"]
