"""One shared agent under load, against a server that breaks a tenth of its streams."""

import gc
import itertools
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from lash_py import Agent, ModelReply, TextDelta, ToolCall, check_history, tool
from tests.shells.parts import ADD, add, roles, told
from tests.support.server import PATIENCE, Stall, chat, status

FAULTS = [
    lambda reply: reply.cut(1),
    lambda reply: reply.drop(2),
    lambda reply: reply.reset(-3),
    lambda reply: reply.fail(2),
    lambda reply: status(503),
]


def test_many_conversations_at_once(shell, serve):
    at_once, total = (32, 320) if shell.name == "blocking" else (1000, 1000)
    counting, numbers, arrivals = threading.Lock(), itertools.count(), itertools.count(1)
    everyone, seen, broken, ran = Stall(), set(), [], []

    def script(request):
        messages = request.json["messages"]
        name = next(message["content"] for message in messages if message["role"] == "user")
        if messages[-1]["role"] == "tool":
            reply = chat(f"Done with {messages[-1]['content']}.")
        else:
            reply = chat(ToolCall("c1", "work", {"name": name}), "On it.")
        with counting:
            number, first = next(numbers), name not in seen
            seen.add(name)
            if first and next(arrivals) == at_once:
                everyone.release()
        if number % 10 == 0:
            broken.append(number)
            reply = FAULTS[number // 10 % len(FAULTS)](reply)
        return reply.stall(until=everyone) if first else reply

    @tool(eager=True)
    def work(name: str):
        ran.append(name)
        return name

    server = serve(script, record=False)
    agent = Agent(server.model, [work], backoff=0, max_retries=10)
    names, results = [f"job {n}" for n in range(total)], {}

    async def one(name):
        results[name] = await agent.run(name)

    async def main():
        async with anyio.create_task_group() as tasks:
            for name in names:
                tasks.start_soon(one, name)

    if shell.name == "blocking":
        with ThreadPoolExecutor(at_once) as threads:
            results = dict(
                zip(names, threads.map(agent.run_sync, names, timeout=4 * PATIENCE), strict=True)
            )
        server.model.close()
    else:
        shell.on_loop(main)
    server.wait_open(0)
    assert len(broken) >= total / 5
    assert Counter(ran) == Counter(names)
    for name in names:
        result = results[name]
        check_history(result.history)
        assert (result.text, told(result)) == (f"Done with {name}.", [name])
        assert roles(result) == ["user", "assistant", "tool", "assistant"]


class Quick:
    """Remembers nothing, unlike `ScriptedModel`."""

    def stream_sync(self, request):
        yield TextDelta("Five.")
        yield ModelReply(ADD if request.messages[-1].text == "Add" else "Five.")

    async def stream(self, request):
        for item in self.stream_sync(request):
            yield item


@pytest.mark.timeout(600)
def test_memory_is_flat_over_ten_thousand_runs(shell):
    agent, sizes = Agent(Quick(), [add]), []
    prompts = (["Add"] + ["Hi"] * 9) * 100

    def measure():
        gc.collect()
        sizes.append(sys.getallocatedblocks())

    async def main():
        for rounds in (1, 9):
            for prompt in prompts * rounds:
                await agent.run(prompt)
            measure()

    if shell.name == "blocking":
        for rounds in (1, 9):
            for prompt in prompts * rounds:
                agent.run_sync(prompt)
            measure()
    else:
        shell.on_loop(main)
    assert sizes[1] - sizes[0] < 500  # One object for each run with a tool would be 900.
