"""Tools and calls that the shell tests share."""

import threading

import anyio

from lash_py import CallUpdated, ToolCall, ToolResult, tool
from tests.support.server import PATIENCE


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


ADD = ToolCall("c1", "add", {"a": 2, "b": 3})


def call(name, id=None, **arguments):
    return ToolCall(id or name, name, arguments)


def batch(*calls):
    return call("batch", "b", tool_calls=[{"tool": name, "parameters": p} for name, p in calls])


def statuses(result):
    return [record.status for record in result.calls]


def told(result):
    """What the model is told of each call."""
    return [p.text for m in result.history for p in m.parts if isinstance(p, ToolResult)]


def roles(result):
    return [message.role for message in result.history]


def at(event, stage, name=None):
    return (
        isinstance(event, CallUpdated) and event.stage == stage and name in (None, event.call.name)
    )


def wait(event):
    assert event.wait(PATIENCE)


def when(event, action):
    """Do `action` in another thread once `event` is set."""
    threading.Thread(target=lambda: (wait(event), action()), name="lash-py", daemon=True).start()


class Hang:
    """An async tool that never returns, with a nursery of its own as real ones have."""

    def __init__(self):
        self.started, self.stopped = threading.Event(), threading.Event()

    @tool
    async def hang(self) -> None:
        """Never return."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(anyio.sleep_forever)
                self.started.set()
                await anyio.sleep_forever()
        finally:
            self.stopped.set()
