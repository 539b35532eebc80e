"""Sync and async tools and models, in either shell and in a loop of one's own."""

import subprocess
import sys
import threading
from collections import deque
from contextvars import ContextVar

import anyio
import pytest

from lash_drivers import StandardDriver
from lash_py import (
    Agent,
    CallModel,
    Config,
    Machine,
    ModelReplied,
    ModelReply,
    RunTool,
    Settings,
    Start,
    TextDelta,
    Tool,
    ToolContext,
    ToolSpec,
    tool,
)
from lash_py.testing import ScriptedModel
from tests.shells.parts import ADD, add, call, statuses, told
from tests.support.server import PATIENCE, chat

USER = ContextVar("user")


def meeting(size):
    """A blocking and an async tool that return only when `size` calls run at once."""
    barrier = threading.Barrier(size, timeout=PATIENCE)

    def meet():
        barrier.wait()

    async def meet_async():
        await anyio.to_thread.run_sync(barrier.wait)

    return [meet, meet_async]


def test_the_calls_of_one_reply_overlap(shell):
    calls = [call("meet")] * 45 + [call("meet_async")] * 3  # More than anyio's 40 threads.
    agent = Agent(ScriptedModel([calls, "Met."]), meeting(48), max_concurrency=48)
    assert statuses(shell.run(agent, "Go")) == ["success"] * 48


@pytest.mark.parametrize("limit", [1, 3])
def test_max_concurrency(shell, limit):
    barrier, log = threading.Barrier(limit, timeout=PATIENCE), []

    def work(n: int):
        log.append((n, 1))
        barrier.wait()
        log.append((n, -1))
        return n

    model = ScriptedModel([[call("work", n=n) for n in range(6)], "Done."])
    assert told(shell.run(Agent(model, [work], max_concurrency=limit), "Go")) == list("012345")
    assert max(sum(step for _, step in log[:end]) for end in range(len(log))) == limit
    assert limit > 1 or [n for n, _ in log] == sorted(n for n, _ in log)


async def read_async():
    await anyio.sleep(0)
    return USER.get()


def read():
    return USER.get()


async def pass_on(effect, proceed, ctx):
    return await proceed()


READERS = {"sync": read, "async": read_async, "awaitable": lambda: read_async()}


def reading(timeout=None, **options):
    tools = [tool(function, name=name, timeout=timeout) for name, function in READERS.items()]
    return Agent(ScriptedModel([list(map(call, READERS)), "Read."]), tools, **options)


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("wrap", [None, pass_on, lambda effect, proceed, ctx: proceed()])
def test_context_variables_reach_tools(shell, timeout, wrap):
    USER.set(user := f"{shell.name} {timeout} {id(wrap)}")
    assert told(shell.run(reading(timeout, wrap_tool=wrap), "Go")) == [user] * 3


def test_run_sync_works_inside_a_running_loop(async_shell, serve):
    async def main():
        USER.set("ann")
        return reading().run_sync("Go"), Agent(serve("Hi.").model).run_sync("Go")

    first, second = async_shell.on_loop(main)
    assert (told(first), second.text) == (["ann"] * 3, "Hi.")


def test_a_blocking_tool_may_start_a_loop_of_its_own(async_shell):
    def nested():
        return anyio.run(read_async)

    agent = Agent(ScriptedModel([call("nested"), "Done."] * 2), [nested])

    async def main():
        USER.set("ann")
        return told(agent.run_sync("Go")) + told(await agent.run("Go"))

    assert async_shell.on_loop(main) == ["ann", "ann"]


def test_a_runs_async_tools_share_one_loop(shell):
    async def where():
        return threading.get_ident()

    result = shell.run(Agent(ScriptedModel([call("where")] * 3 + ["Here."]), [where]), "Go")
    assert len(set(told(result))) == 1


def test_a_run_overrides_the_agents_options_for_itself_alone(shell):
    model = ScriptedModel(lambda request: "Hi.")
    agent = Agent(model, [add], system="Old.", driver=StandardDriver(batch=False))
    result = shell.run(
        agent, "Go", tools=[], system="", settings=Settings(seed=1), metadata={"a": 1}
    )
    shell.run(agent, "Go")
    seen = [(len(r.tools), r.system, r.settings.seed) for r in model.requests]
    assert (seen, result.metadata) == ([(0, "", 1), (1, "Old.", None)], {"a": 1})


def only(method, model):
    return type("Only", (), {method: lambda self, request: getattr(model, method)(request)})()


either = pytest.mark.parametrize("method", ["stream", "stream_sync"])


@either
def test_a_model_with_one_method_works_in_every_shell(shell, serve, method):
    server = serve(chat("Broken off.").drop(1), ADD, "Five.")
    result = shell.stream(Agent(only(method, server.model), [add], backoff=0), "Go")
    assert (result.text, told(result)) == ("Five.", ["5"])


@either
def test_such_a_model_is_stopped_in_a_stall(shell, serve, method):
    server = serve(chat("Never finished.").stall(1))
    agent = Agent(only(method, server.model))
    result = shell.stream(agent, "Go", lambda run, e: type(e) is TextDelta and run.cancel())
    assert result.outcome == "cancelled"
    server.wait_open(0)


@either
@pytest.mark.parametrize(
    ("ending", "attempts", "message"),
    [
        (KeyError("bug"), 1, "KeyError: 'bug'"),
        (ConnectionResetError("gone"), 3, "gone"),
        ("text", 1, "a str is not a delta"),
        (TextDelta("more"), 3, "without a reply"),
    ],
)
def test_a_model_that_raises_or_gives_no_reply(shell, method, ending, attempts, message):
    asked = []

    class Broken:
        def stream_sync(self, request):
            asked.append(request)
            yield TextDelta("Half")
            if isinstance(ending, Exception):
                raise ending
            yield ending

        async def stream(self, request):
            for item in self.stream_sync(request):
                yield item

    result = shell.stream(Agent(only(method, Broken()), backoff=0), "Go", check=False)
    assert (result.outcome, result.text, len(asked)) == ("provider_error", "", attempts)
    assert message in result.error.message


class Counter:
    def __init__(self, count):
        self.count = count

    @tool
    def bump(self, by: int) -> int:
        self.count += by
        return self.count


def test_a_method_is_a_tool_of_its_instance(shell):
    counter, other = Counter(10), Counter(0)
    agent = Agent(ScriptedModel([call("bump", by=2), "Done."]), [counter.bump])
    assert (told(shell.run(agent, "Go")), other.bump(1), counter.count) == (["12"], 1, 12)
    with pytest.raises(TypeError, match="from an instance"):
        Agent(ScriptedModel([]), [Counter.bump])


def test_a_spec_and_a_callable_are_a_tool(shell):
    def echo(ctx: ToolContext, **arguments):
        return [ctx.deps, ctx.call_id, ctx.key.endswith(ctx.call_id), arguments]

    tools = [Tool(ToolSpec("one"), echo), (ToolSpec("two"), lambda x: x)]
    agent = Agent(ScriptedModel([[call("one", x=1), call("two", x=2)], "Done."]), tools)
    result = shell.run(agent, "Go", deps="db")
    assert [record.output.value for record in result.calls] == [["db", "one", True, {"x": 1}], 2]


def test_a_loop_of_ones_own_can_invoke_tools(shell):
    @tool
    async def whose(ctx: ToolContext) -> str:
        ctx.progress("Nobody listens.")
        return ctx.deps

    tools = {"add": add, "whose": whose}
    replies = iter([[ADD, call("whose")], "Done."])
    machine = Machine(Config(StandardDriver(), [each.spec for each in tools.values()]))
    todo = deque(machine.handle(Start("Go")))
    while todo:
        match effect := todo.popleft():
            case CallModel(id):
                todo += machine.handle(ModelReplied(id, ModelReply(next(replies))))
            case RunTool(call=made) if shell.name == "blocking":
                todo += machine.handle(tools[made.name].invoke_sync(effect, deps="mine"))
            case RunTool(call=made):
                invoke = tools[made.name].invoke
                todo += machine.handle(anyio.run(invoke, effect, "mine", backend=shell.name))
    assert told(machine.result) == ["5", "mine"]


def test_importing_the_package_loads_no_loop_client_or_database():
    code = "import sys, lash_py; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = [
        "anyio",
        "asyncio",
        "trio",
        "httpx2",
        "httpcore2",
        "http",
        "ssl",
        "sqlite3",
        "psycopg",
        "jsonschema",
    ]
    assert "lash_py" in loaded and not set(heavy) & set(loaded)
