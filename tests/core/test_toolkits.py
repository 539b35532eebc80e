"""Toolkits: what they offer, and their set-up and teardown."""

from contextlib import asynccontextmanager, contextmanager, nullcontext

import anyio
import pytest

from lash_drivers import StandardDriver
from lash_py import Agent, ModelError, RunFailed, ToolCall, Toolkit, ToolSpec, tool
from lash_py.testing import ScriptedModel

shells = pytest.mark.parametrize("shell", ["blocking", "asyncio", "trio"])
kinds = pytest.mark.parametrize("kind", ["sync", "async"])


def read() -> str:
    return "was read"


def write() -> str:
    return "was written"


def run(shell, agent):
    return (
        agent.run_sync("Go") if shell == "blocking" else anyio.run(agent.run, "Go", backend=shell)
    )


def logged(log, name, kind, tools=None, **options):
    """A toolkit whose lifespan yields `tools`, and notes each step."""

    @contextmanager
    def blocking():
        log.append(f"open {name}")
        try:
            yield tools
        finally:
            log.append(f"close {name}")

    @asynccontextmanager
    async def awaiting():
        with blocking():
            try:
                yield tools
            finally:
                await anyio.lowlevel.checkpoint()  # Raises if the teardown is cancelled.
                log.append("flushed")

    return Toolkit(name, lifespan=blocking if kind == "sync" else awaiting, **options)


def closed(kind, *names):
    return [step for name in names for step in ["flushed", f"close {name}"][kind == "sync" :]]


@shells
def test_prompts_prefixes_and_filters_nest(shell):
    inner = Toolkit("files", [read, write], prompt="Files.", prefix="fs_")
    outer = Toolkit(
        "safe", [inner], prompt="Safe.", prefix="my_", filter=lambda spec: spec.name != "fs_write"
    )
    model = ScriptedModel([[ToolCall("a", "my_fs_read"), ToolCall("b", "my_fs_write")], "Done."])
    agent = Agent(model, [outer, inner.tools[0]], system="Top.", driver=StandardDriver(batch=False))
    result = run(shell, agent)
    assert model.requests[0].system == "Top.\n\nSafe.\n\nFiles."
    assert [spec.name for spec in model.requests[0].tools] == ["my_fs_read", "read"]
    assert [record.status for record in result.calls] == ["success", "failure"]


def test_a_clash_names_both_sources():
    model = ScriptedModel([])
    with pytest.raises(ValueError, match=r"'read'.*toolkit 'a'.*toolkit 'b'.*prefix"):
        Agent(model, [Toolkit("a", [read]), Toolkit("b", [read])])
    with pytest.raises(ValueError, match=r"'read'.*test_toolkits\.read.*toolkit 'b'"):
        Agent(model, [read, Toolkit("b", [ToolSpec("read")])])


@shells
@kinds
def test_each_run_sets_up_in_order_and_tears_down_in_reverse(shell, kind):
    log = []

    def use() -> None:
        log.append("use")

    inner = logged(log, "inner", kind, [use], prompt="Inner.")
    outer = logged(log, "outer", kind, [inner], prefix="x_")
    model = ScriptedModel([ToolCall("a", "x_use"), "Done."] * 2)
    agent = Agent(model, [outer])
    assert log == []
    for _ in range(2):
        run(shell, agent)
    assert log == ["open outer", "open inner", "use", *closed(kind, "inner", "outer")] * 2
    assert model.requests[2].system.count("Inner.") == 1


def broken(*args):
    raise LookupError("broken")


@shells
@kinds
@pytest.mark.parametrize(
    ("step", "options", "raised"),
    [
        (ModelError("down"), {}, RunFailed),
        (ToolCall("a", "read"), {}, None),  # It pauses.
        (ToolCall("a", "read"), {"approve": broken}, LookupError),
        ("unused", {"tools": [Toolkit("next", lifespan=broken)]}, LookupError),
        ("unused", {"tools": [read]}, ValueError),  # A clash that only set-up shows.
    ],
    ids=["failure", "pause", "callback", "later set-up", "clash"],
)
def test_teardown_however_the_run_ends(shell, kind, step, options, raised):
    log, options = [], dict(options)
    tools = [logged(log, "kit", kind, [tool(read, approval=True)]), *options.pop("tools", [])]
    with pytest.raises(raised) if raised else nullcontext():
        assert run(shell, Agent(ScriptedModel([step]), tools, **options)).outcome == "paused"
    assert [step for step in log if step != "flushed"] == ["open kit", "close kit"]


def hanging(log, kind, on_start):
    async def hang() -> None:
        try:
            on_start()
            await anyio.sleep_forever()
        finally:
            log.append("tool stopped")

    return Agent(ScriptedModel([ToolCall("a", "hang")]), [logged(log, "kit", kind, [hang])])


@kinds
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancellation_stops_the_tools_and_then_tears_down_in_full(kind, backend):
    log = []

    async def main():
        with anyio.CancelScope() as scope:
            await hanging(log, kind, scope.cancel).run("Go")

    anyio.run(main, backend=backend)
    assert log == ["open kit", "tool stopped", *closed(kind, "kit")]


@shells
@kinds
@pytest.mark.parametrize("error", [None, KeyboardInterrupt], ids=["return", "Ctrl-C"])
def test_leaving_a_stream_early_tears_down(shell, kind, error):
    log = []
    agent = Agent(ScriptedModel([ToolCall("a", "hang")]))
    kit = logged(log, "kit", kind, [ToolSpec("hang")])

    async def main():
        with pytest.raises(error) if error else nullcontext():
            async with agent.stream("Go", tools=[kit], pause=False) as stream:
                await anext(stream)
                if error:
                    raise error

    if shell == "blocking":
        expected = pytest.raises(error) if error else nullcontext()
        with expected, agent.stream_sync("Go", tools=[kit], pause=False) as stream:
            next(stream)
            if error:
                raise error
    else:
        anyio.run(main, backend=shell)
    assert log == ["open kit", *closed(kind, "kit")]


@shells
@kinds
def test_a_failing_teardown_is_raised_as_itself_after_the_others(shell, kind):
    @contextmanager
    def lifespan():
        yield
        broken()

    log = []
    tools = [logged(log, "kit", kind), Toolkit("bad", lifespan=lifespan)]
    with pytest.raises(LookupError, match="broken"):
        run(shell, Agent(ScriptedModel(["Done."]), tools))
    assert log == ["open kit", *closed(kind, "kit")]


@shells
def test_an_async_lifespan_shares_its_loop_with_async_tools(shell):
    @asynccontextmanager
    async def lifespan():
        opened_on = anyio.lowlevel.current_token().native_token

        async def same_loop() -> bool:
            return anyio.lowlevel.current_token().native_token is opened_on

        yield [same_loop]

    model = ScriptedModel([ToolCall("a", "same_loop"), "Done."])
    assert (
        run(shell, Agent(model, [Toolkit("kit", lifespan=lifespan)])).calls[0].output.value is True
    )
