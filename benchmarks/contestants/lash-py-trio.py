"""lash-py on trio, whose loop runs in a thread beside the benchmark's idle asyncio one."""

import asyncio
import atexit
from contextlib import ExitStack

import lash_agent
from anyio.from_thread import start_blocking_portal

_stack = ExitStack()
_portal = _stack.enter_context(start_blocking_portal("trio"))
atexit.register(_stack.close)


async def run(base_url: str, model: str) -> str:
    return await asyncio.wrap_future(_portal.start_task_soon(lash_agent.run, base_url, model))
