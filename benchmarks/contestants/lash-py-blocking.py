"""lash-py's blocking shell, with a blocking tool and a thread for each session."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from lash_agent import agent

_threads = ThreadPoolExecutor(200)


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def _run(base_url: str, model: str) -> str:
    with agent(base_url, model, tool=add).stream_sync("Go.") as events:
        for _ in events:
            pass
    return events.result.text


async def run(base_url: str, model: str) -> str:
    return await asyncio.wrap_future(_threads.submit(_run, base_url, model))
