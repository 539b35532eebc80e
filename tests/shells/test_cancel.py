"""Every way to stop a run keeps the finished results and leaves nothing behind."""

import asyncio
import signal
import subprocess
import sys
import threading
from itertools import count

import anyio
import pytest

from lash_py import Agent, ProtocolError, RunEnded, TextDelta, ToolContext, check_history, tool
from lash_py.testing import ScriptedModel
from tests.shells.parts import ADD, Hang, add, at, call, roles, statuses, told, wait, when
from tests.support.server import PATIENCE, Stall, chat

STALLED = chat("Never finished at all.").stall(1)


def hanging(model=None):
    """An agent that finishes one call, hangs in the second and never starts the third."""
    tools = Hang()
    model = model or ScriptedModel([[ADD, call("hang"), call("add", a=1, b=1)]])
    return Agent(model, [add, tools.hang], max_concurrency=1), tools


def check_stopped(result, tools):
    assert (result.outcome, told(result)[0]) == ("cancelled", "5")
    assert statuses(result) == ["success", "interrupted", "not_run"]
    assert tools.stopped.is_set()
    check_history(result.history)


def test_cancel_from_another_thread(shell):
    agent, tools = hanging()
    when(tools.started, lambda: shell.live.cancel())
    check_stopped(shell.stream(agent, "Go", lambda run, event: None), tools)


def test_cancel_stops_an_async_tool_without_waiting_for_the_consumer():
    agent, tools = hanging()
    with agent.stream_sync("Go") as run:
        wait(tools.started)
        run.cancel()
        wait(tools.stopped)
    check_stopped(run.result, tools)


def test_cancel_from_a_signal_handler(shell):
    agent, tools = hanging()
    before = signal.signal(signal.SIGUSR1, lambda *_: shell.live.cancel())
    try:
        main = threading.main_thread().ident
        when(tools.started, lambda: signal.pthread_kill(main, signal.SIGUSR1))
        check_stopped(shell.stream(agent, "Go"), tools)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_cancel_does_not_wait_for_a_blocking_tool_which_can_tell(shell):
    release, seen, checked = threading.Event(), [], threading.Event()

    def slow(ctx: ToolContext):
        ctx.progress("begun")
        wait(release)
        seen.append(ctx.cancelled)
        checked.set()

    agent = Agent(ScriptedModel([call("slow")]), [slow])
    result = shell.stream(agent, "Go", lambda run, e: hasattr(e, "message") and run.cancel())
    assert (statuses(result), seen) == (["interrupted"], [])
    release.set()
    wait(checked)
    assert seen == [True]


def test_a_tool_that_fails_as_it_is_cancelled_changes_nothing(shell):
    started = threading.Event()

    async def child():
        try:
            started.set()
            await anyio.sleep_forever()
        finally:
            raise OSError("the clean-up failed")

    async def messy():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(child)
            await anyio.sleep_forever()

    when(started, lambda: shell.live.cancel())
    result = shell.stream(Agent(ScriptedModel([call("messy")]), [messy]), "Go")
    assert (result.outcome, statuses(result)) == ("cancelled", ["interrupted"])


def test_cancel_after_the_turn_lets_its_calls_finish(shell):
    def last():
        shell.live.cancel(after_turn=True)

    model = ScriptedModel([[call("last"), ADD]])
    result = shell.stream(Agent(model, [last, add], max_concurrency=1), "Go")
    assert (result.outcome, statuses(result)) == ("cancelled", ["success", "success"])


@pytest.mark.parametrize("way", ["cancel", "leave"])
def test_stopping_a_stalled_stream_closes_its_connection(shell, serve, way):
    server = serve(ADD, STALLED)

    def on(run, event):
        return isinstance(event, TextDelta) and (way == "leave" or run.cancel())

    result = shell.stream(Agent(server.model, [add]), "Go", on)
    assert (result.outcome, result.text, told(result)) == ("cancelled", "", ["5"])
    server.wait_open(0)


def test_cancel_before_the_first_byte_closes_the_connection(shell, serve):
    server = serve(chat("Late.").stall(until=(stall := Stall())))
    threading.Thread(target=lambda: (stall.wait_reached(), shell.live.cancel())).start()
    assert roles(shell.stream(Agent(server.model), "Go")) == ["user"]
    server.wait_open(0)


def test_the_consumers_exception_comes_out_as_itself_with_the_result(shell, serve):
    server = serve(ADD, STALLED)
    with pytest.raises(ZeroDivisionError) as caught:
        shell.stream(Agent(server.model, [add]), "Go", lambda _, e: type(e) is TextDelta and 1 / 0)
    assert caught.value.result == shell.live.result
    assert told(shell.live.result) == ["5"]
    server.wait_open(0)


def test_leaving_with_a_full_backlog(shell):
    class Endless:
        closed = threading.Event()

        def stream_sync(self, request):
            try:
                yield from (TextDelta(str(n)) for n in count())
            finally:
                self.closed.set()

    result = shell.stream(Agent(Endless()), "Go", lambda _, event: event == TextDelta("300"))
    assert result.outcome == "cancelled"
    wait(Endless.closed)


def test_a_run_that_is_over_or_not_begun_says_so(shell):
    agent = Agent(ScriptedModel(["Hi."]))
    with pytest.raises(ProtocolError, match="not begun"):
        agent.stream_sync("Go").steer("Early")
    result = shell.stream(agent, "Go")
    shell.live.cancel()
    assert shell.live.result is result
    with pytest.raises(ProtocolError, match="start a new one"):
        shell.live.steer("Late")


def test_cancel_before_entering_asks_no_model():
    model = ScriptedModel([])
    run = Agent(model).stream_sync("Go")
    run.cancel()
    with run:
        assert list(run)[-1].result.outcome == "cancelled"
    assert model.requests == []
    with pytest.raises(ProtocolError, match="only once"):
        run.__enter__()


async def cancel_once_started(tools, cancel):
    await anyio.to_thread.run_sync(wait, tools.started)
    cancel()


def test_a_cancel_scope_propagates_and_its_exception_has_the_result(async_shell):
    agent, tools = hanging()

    async def main():
        async with anyio.create_task_group() as tasks:
            with anyio.CancelScope() as scope:
                tasks.start_soon(cancel_once_started, tools, scope.cancel)
                try:
                    await agent.run("Go")
                except anyio.get_cancelled_exc_class() as error:
                    result = error.result
                    raise
        assert scope.cancelled_caught
        return result

    check_stopped(async_shell.on_loop(main), tools)


@pytest.mark.parametrize("shield", [False, True])
def test_a_cancel_scope_around_a_stalled_stream(async_shell, serve, shield):
    server = serve(ADD, STALLED)

    async def main():
        with anyio.CancelScope() as scope:
            async with Agent(server.model, [add]).stream("Go") as run:
                with anyio.CancelScope(shield=shield):
                    async for event in run:
                        if isinstance(event, TextDelta):
                            scope.cancel()
        assert isinstance(event, RunEnded) or not shield
        await anyio.to_thread.run_sync(server.wait_open, 0)
        return run.result

    result = async_shell.on_loop(main)
    assert (result.outcome, told(result)) == ("cancelled", ["5"])


def test_a_cancel_scope_does_not_swallow_the_consumers_exception(async_shell):
    agent, _ = hanging()

    async def main():
        with anyio.CancelScope() as scope:
            async with agent.stream("Go") as run:
                async for event in run:
                    if at(event, "started", "hang"):
                        scope.cancel()
                        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        async_shell.on_loop(main)


def test_task_cancel_on_asyncio():
    agent, tools = hanging()

    async def main():
        task = asyncio.create_task(agent.run("Go"))
        await cancel_once_started(tools, task.cancel)
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        assert task.cancelled() and asyncio.all_tasks() == {asyncio.current_task()}
        return caught.value.result

    check_stopped(asyncio.run(main()), tools)


def test_asyncio_timeout_is_a_timeout_whose_cause_has_the_result():
    agent, tools = hanging()

    async def main():
        async with asyncio.timeout(None) as limit:
            loop = asyncio.get_running_loop()
            when(tools.started, lambda: loop.call_soon_threadsafe(limit.reschedule, 0))
            await agent.run("Go")

    with pytest.raises(TimeoutError) as caught:
        asyncio.run(main())
    check_stopped(caught.value.__cause__.result, tools)


def test_a_tool_that_awaits_a_cancelled_future_merely_fails():
    @tool
    async def unlucky():
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    agent = Agent(ScriptedModel([call("unlucky"), "Oh."] * 2), [unlucky])
    assert statuses(asyncio.run(agent.run("Go"))) == statuses(agent.run_sync("Go")) == ["failure"]


CTRL_C = """
import asyncio, signal, sys, threading
import anyio, trio
from lash_py import Agent, check_history
from lash_transports import HttpModel

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
shell, url = sys.argv[1:]

def add(a: int, b: int):
    return a + b

def block():
    print("ready", flush=True)
    threading.Event().wait()

async def sleep():
    print("ready", flush=True)
    await anyio.sleep_forever()

async def spin():
    print("ready", flush=True)
    while True:
        pass

agent = Agent(HttpModel("openai-chat", "m", base_url=url), [add, block, sleep, spin])
try:
    if shell == "blocking":
        agent.run_sync("Go")
    elif shell == "trio":
        trio.run(agent.run, "Go")
    else:
        asyncio.run(agent.run("Go"))
except KeyboardInterrupt as error:
    result = (error.__context__ if shell == "asyncio" else error).result
    check_history(result.history)
    print(result.outcome, *[record.status for record in result.calls])
"""


@pytest.mark.parametrize("during", ["stream", "block", "sleep"])
def test_ctrl_c(shell, serve, during):
    interrupt(shell.name, serve, during)


def test_ctrl_c_on_trio_interrupts_a_coroutine_that_never_yields(serve):
    interrupt("trio", serve, "spin")


def interrupt(shell, serve, during):
    stall = Stall()
    server = serve(
        ADD, chat("Never finished.").stall(1, stall) if during == "stream" else call(during)
    )
    command = [sys.executable, "-c", CTRL_C, shell, server.url]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as child:
        try:
            if during == "stream":
                stall.wait_reached()
            else:
                assert child.stdout.readline() == "ready\n"
            child.send_signal(signal.SIGINT)
            out, err = child.communicate(timeout=PATIENCE)
        finally:
            child.kill()
    expected = "cancelled success" + " interrupted" * (during != "stream")
    assert (out.strip(), err, child.returncode) == (expected, "", 0)
