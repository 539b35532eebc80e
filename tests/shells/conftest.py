"""One fixture that drives an `Agent` the same way in the blocking shell, on trio and on asyncio."""

import threading
from contextlib import ExitStack

import anyio
import pytest

from lash_py import (
    CallUpdated,
    RunEnded,
    RunStarted,
    TurnEnded,
    TurnStarted,
    UsageUpdated,
    check_history,
)
from lash_transports import HttpModel
from tests.support.http import BACKENDS, clean_environment  # noqa: F401
from tests.support.server import PATIENCE, Server

STAGES = ["announced", "awaiting_approval", "started", "finished"]


class Shell:
    """Each method also checks that the history is sendable and that no task is left."""

    def __init__(self, name):
        self.name = name
        self.events, self.live = [], None  # Of the last stream, even if it raised.

    def run(self, agent, *args, method="run", **options):
        if self.name == "blocking":
            result = getattr(agent, f"{method}_sync")(*args, **options)
        else:
            result = self.on_loop(lambda: getattr(agent, method)(*args, **options))
        if result.outcome != "paused":
            check_history(result.history)
        return result

    def resume(self, agent, *args, **options):
        return self.run(agent, *args, method="resume", **options)

    def stream(self, agent, prompt, on=lambda run, event: None, **options):
        """Return the result. `on` sees each event, and leaves early by returning `True`."""
        events = self.events = []
        begin = agent.stream_sync if self.name == "blocking" else agent.stream
        self.live = begin(prompt, **options)

        async def main():
            async with self.live:
                async for event in self.live:
                    events.append(event)
                    if on(self.live, event) is True:
                        return True
            return False

        def blocking():
            with self.live:
                for event in self.live:
                    events.append(event)
                    if on(self.live, event) is True:
                        return True
            return False

        left_early = blocking() if self.name == "blocking" else self.on_loop(main)
        if not left_early:
            self.check_events()
        if self.live.result.outcome != "paused":
            check_history(self.live.result.history)
        return self.live.result

    def on_loop(self, function):
        async def main():
            before = {task.id for task in anyio.get_running_tasks()}
            try:
                return await function()
            finally:
                assert [task for task in anyio.get_running_tasks() if task.id not in before] == []

        return anyio.run(main, backend=self.name)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def check_events(self):
        """One start and one end, turns in order, and nothing that goes backwards."""
        events = self.events
        assert self.seen(RunStarted) == events[:1]
        assert self.seen(RunEnded) == events[-1:] == [RunEnded(self.live.result)]
        turns = [(e.turn, isinstance(e, TurnEnded)) for e in self.seen(TurnStarted | TurnEnded)]
        assert turns == sorted(set(turns))
        tokens = [event.usage.total_tokens for event in self.seen(UsageUpdated)]
        assert tokens == sorted(tokens)
        stages = {}
        for event in self.seen(CallUpdated):
            assert STAGES.index(event.stage) > stages.get(event.call.id, -1)
            stages[event.call.id] = STAGES.index(event.stage)
        if self.live.result.outcome != "paused":
            assert set(stages.values()) <= {STAGES.index("finished")}
            assert not turns or turns[-1][1]


@pytest.fixture(params=["blocking", *BACKENDS])
def shell(request):
    return Shell(request.param)


@pytest.fixture(params=BACKENDS)
def async_shell(request):
    return Shell(request.param)


@pytest.fixture
def serve():
    """`serve(*answers)` or `serve(function)` gives a loopback server, with a `model` on it."""
    with ExitStack() as stack:

        def start(*script, record=True, **options):
            script = script[0] if script and callable(script[0]) else script
            server = stack.enter_context(Server(script, record=record))
            server.model = HttpModel("openai-chat", "m", base_url=server.url, **options)
            stack.callback(server.wait_open, 0)
            stack.callback(server.model.close)
            return server

        yield start


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:
        if thread.name == "lash-py" or "portal" in thread.name:
            thread.join(PATIENCE)
            assert not thread.is_alive()
