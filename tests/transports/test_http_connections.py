"""Connections are reused, and none outlives its use, its model or its event loop."""

import asyncio
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import anyio
import httpx2
import pytest

from lash_py import Message, ModelReply, ModelRequest, TextDelta
from tests.support.http import (
    BACKENDS,
    REQUEST,
    ask,
    clean_environment,  # noqa: F401
    collect,
    every_backend,
    every_mode,
    model_at,
)
from tests.support.server import Server, Stall, chat, status

TEXT = "One two three four five six."
in_thread = anyio.to_thread.run_sync


def echo(request):
    return request.json["messages"][0]["content"]


def saying(text):
    return ModelRequest(messages=[Message("user", text)])


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    yield
    gc.collect(1)
    assert [r.getMessage() for r in caplog.get_records("call") if r.levelno >= 30] == []


@every_mode
def test_one_connection_serves_requests_in_a_row(mode):
    with Server(["One.", status(500), "Three."]) as server:
        assert ask(model_at(server), mode, times=3)[-1].text == "Three."
    assert server.accepted == 1


@every_backend
def test_the_connection_is_back_before_the_reply_is_yielded(backend):
    async def main():
        async with aclosing(model.stream(REQUEST)) as first:
            while not isinstance(await anext(first), ModelReply):
                pass
            await collect(model)

    with Server(echo) as server, model_at(server) as model:
        anyio.run(main, backend=backend)
    assert server.accepted == 1


@every_backend
def test_an_idle_connection_that_the_server_closed_is_replaced(backend):
    async def main():
        await collect(model)
        await in_thread(server.hang_up)
        return await collect(model)

    with Server(echo) as server, model_at(server) as model:
        assert anyio.run(main, backend=backend)[-1].text == "Hi"
        ask(model)
        server.hang_up()
        assert ask(model)[-1].text == "Hi"
    assert server.accepted == 4


def test_each_loop_closes_its_connections_as_it_ends():
    with Server(echo) as server:
        model = model_at(server)
        for backend in BACKENDS * 2:
            assert ask(model, backend)[-1].text == "Hi"
            server.wait_open(0)


def test_close_and_garbage_collection_close_blocking_connections():
    with Server(echo) as server:
        with model_at(server) as model:
            ask(model)
            server.wait_open(1)
        server.wait_open(0)
        assert ask(model)[-1].text == "Hi"
        del model
        server.wait_open(0)


@every_backend
@pytest.mark.parametrize("how", ["aclose", "close", "close from a thread", "forget"])
def test_closing_while_the_loop_goes_on(backend, how):
    async def main():
        model = model_at(server)
        for _ in range(2):
            assert (await collect(model))[-1].text == "Hi"
            assert server.open == 1
            if how == "aclose":
                async with model:
                    pass
                server.wait_open(0)  # Blocks the loop, so it must be closed already.
            elif how == "close":
                model.close()
            elif how == "close from a thread":
                await in_thread(model.close)
            else:
                model = model_at(server)
            await in_thread(server.wait_open, 0)

    with Server(echo) as server:
        anyio.run(main, backend=backend)


def test_close_lets_a_request_in_flight_finish():
    stall = Stall()
    with Server([chat(TEXT).stall(1, stall)]) as server:
        model = model_at(server)
        stream = model.stream_sync(REQUEST)
        next(stream)
        model.close()
        stall.release()
        assert list(stream)[-1].text == TEXT
        server.wait_open(0)


def test_a_script_that_never_closes_exits_quietly():
    code = """if True:
        import asyncio, os, sys, trio
        from lash_py import Message, ModelRequest
        from lash_transports import HttpModel
        request = ModelRequest(messages=[Message("user", "Hi")])
        model = HttpModel("openai-chat", "m", base_url=sys.argv[1])
        async def main(own):
            chosen = HttpModel("openai-chat", "m", base_url=sys.argv[1]) if own else model
            print([item async for item in chosen.stream(request)][-1].text)
        for own in (False, True):
            asyncio.run(main(own))
            trio.run(main, own)
        print(list(model.stream_sync(request))[-1].text, flush=True)
        if hasattr(os, "fork") and os.fork():
            os.wait()
        print(list(model.stream_sync(request))[-1].text)
    """
    with Server(echo) as server:
        flags = ["-Walways::ResourceWarning", "-Wignore::DeprecationWarning"]
        done = subprocess.run([sys.executable, *flags, "-c", code, server.url], capture_output=True)
    assert (set(done.stdout.split()), done.stderr) == ({b"Hi"}, b"")
    if sys.platform != "win32":
        first, child, parent = (request.connection for request in server.requests[4:])
        assert first == parent != child


@pytest.mark.parametrize("how", ["close", "forget"])
def test_leaving_a_blocking_stream_early(how):
    with Server([chat(TEXT).stall(2)]) as server, model_at(server) as model:
        stream = model.stream_sync(REQUEST)
        assert isinstance(next(stream), TextDelta)
        if how == "close":
            stream.close()
        else:
            del stream
        server.wait_open(0)


@every_backend
@pytest.mark.parametrize("own", [False, True])
def test_leaving_an_async_stream_early(backend, own):
    async def main():
        async with httpx2.AsyncClient() as client:
            model = model_at(server, client=client if own else None)
            async with aclosing(model.stream(REQUEST)) as stream:
                assert isinstance(await anext(stream), TextDelta)
            server.wait_open(0)

    with Server([chat(TEXT).stall(2)]) as server:
        anyio.run(main, backend=backend)


@every_backend
@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("after", [None, 2])
def test_a_cancel_scope_closes_the_connection(backend, own, after):
    async def main():
        async with httpx2.AsyncClient() as client:
            async with anyio.create_task_group() as group:
                group.start_soon(collect, model_at(server, client=client if own else None))
                await in_thread(stall.wait_reached)
                group.cancel_scope.cancel()
            await in_thread(server.wait_open, 0)

    stall = Stall()
    with Server([chat(TEXT).stall(after, stall)]) as server:
        anyio.run(main, backend=backend)


@pytest.mark.parametrize("kind", ["trio", "asyncio", "asyncio task"])
def test_a_cancel_at_any_point_leaks_nothing(kind):
    async def cancel_after(steps):
        if kind == "asyncio task":
            task = asyncio.create_task(collect(model))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            return
        async with anyio.create_task_group() as group:
            group.start_soon(collect, model)
            for _ in range(steps):
                await anyio.lowlevel.checkpoint()
            group.cancel_scope.cancel()

    async def main():
        for steps in range(40):
            await cancel_after(steps)
            assert (await collect(model, saying(str(steps))))[-1].text == str(steps)
            await cancel_after(steps)
            await model.aclose()
        await in_thread(server.wait_open, 0)

    with Server(echo) as server, model_at(server) as model:
        anyio.run(main, backend=kind.split()[0])


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(("after", "warm"), [(None, False), (None, True), (2, False), (2, True)])
def test_abort_wakes_a_blocked_reader(own, after, warm):
    stall = Stall()
    script = [*["Warm."] * warm, chat(TEXT).stall(after, stall), "Fine."]
    with Server(script) as server, httpx2.Client() as client, ThreadPoolExecutor() as threads:
        model = model_at(server, client=client if own else None)
        ask(model, times=warm)
        stream = model.stream_sync(REQUEST)
        items = threads.submit(list, stream)
        stall.wait_reached()
        stream.abort()
        if own and warm:
            stall.release()  # Which of its connections a client reuses shows only with the headers.
        outcome = items.result(30)[-1]
        if not (own and warm):
            assert ("aborted" in outcome.message, outcome.retryable) == (True, False)
            server.wait_open(0)
        assert ask(model)[-1].text == "Fine."


def test_abort_before_the_start_sends_nothing_and_after_the_end_harms_nothing():
    with Server(["One.", "Two."]) as server, model_at(server) as model:
        early, late = model.stream_sync(REQUEST), model.stream_sync(REQUEST)
        early.abort()
        assert "aborted" in next(early).message
        assert list(late)[-1].text == "One."
        late.abort()
        assert ask(model)[-1].text == "Two."
    assert server.accepted == 1


@every_backend
def test_a_thousand_requests_at_once(backend):
    stall, answers = Stall(), {}

    async def one(text):
        answers[text] = (await collect(model, saying(text)))[-1].text

    async def main():
        async with anyio.create_task_group() as group:
            for number in range(1000):
                group.start_soon(one, str(number))
            await in_thread(stall.wait_reached, 1000)
            stall.release()

    with Server(lambda request: chat(echo(request)).stall(1, stall)) as server:
        model = model_at(server, timeout=None)
        anyio.run(main, backend=backend)
        server.wait_open(0)
    assert answers == {str(number): str(number) for number in range(1000)}


def test_threads_and_their_loops_share_one_model():
    together = threading.Barrier(24)

    def work(number):
        together.wait()
        mode = ["sync", *BACKENDS][number % 3]
        items = ask(model, mode, saying(str(number)), times=5)
        if number % 5 == 0:
            model.close()
        return [item.text for item in items if isinstance(item, ModelReply)]

    with Server(echo) as server:
        with model_at(server) as model, ThreadPoolExecutor(24) as threads:
            assert list(threads.map(work, range(24))) == [[str(n)] * 5 for n in range(24)]
        server.wait_open(0)


@every_mode
def test_a_body_held_open_after_its_last_event_does_not_hold_up_the_reply(mode):
    with Server([chat("One.").stall(99), "Two."]) as server, model_at(server) as model:
        replies = [item.text for item in ask(model, mode, times=2) if isinstance(item, ModelReply)]
    assert (replies, server.accepted) == (["One.", "Two."], 2)
