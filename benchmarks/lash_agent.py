"""What the lash-py contestants share: default settings, but for the turn limit."""

from functools import cache

from lash_py import Agent
from lash_transports import HttpModel

PACKAGES = ("lash-py", "httpx2")


async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


@cache
def agent(base_url: str, model: str, wire: str = "openai-chat", tool: object = add) -> Agent:
    http = HttpModel(wire, model, base_url=base_url, api_key="dummy")
    return Agent(http, tools=[tool], max_turns=1000)


async def run(base_url: str, model: str, wire: str = "openai-chat") -> str:
    async with agent(base_url, model, wire).stream("Go.") as events:
        async for _ in events:
            pass
    return events.result.text
