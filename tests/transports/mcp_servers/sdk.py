"""A server on the official SDK. With the argument `http`, it prints the port that it serves."""

import os
import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("sdk", instructions="Add with care.", log_level="CRITICAL")
cancelled = anyio.Semaphore(0)


class Point(BaseModel):
    x: int
    y: int


@server.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def point() -> Point:
    return Point(x=1, y=2)


@server.tool()
def words() -> list[str]:
    return ["a", "b"]


@server.tool()
def picture(size: int):
    return ["Before", Image(data=b"\x89" * size, format="png"), "After"]


@server.tool()
def refuse() -> str:
    raise ToolError("out of paper")


@server.tool()
async def count(ctx: Context) -> str:
    for step in (1, 2):
        await ctx.report_progress(step, 2, f"step {step}")
    return "counted"


@server.tool()
async def hang(ctx: Context) -> str:
    try:
        await ctx.report_progress(0)
        await anyio.sleep_forever()
    finally:
        cancelled.release()


@server.tool()
async def await_cancellation() -> str:
    await cancelled.acquire()
    return "it was cancelled"


@server.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.headers[name]


@server.tool()
def die() -> str:
    os._exit(1)


@server.resource("notes://menu", name="Menu", description="What is for lunch")
def menu() -> str:
    return "Soup"


@server.resource("notes://logo.png", name="Logo", mime_type="image/png")
def logo() -> bytes:
    return b"\x89PNG"


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([listener])
else:
    server.run()
