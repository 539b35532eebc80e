"""Wall time: 25 calls of 100 ms in one turn, and what an eager start saves on a slow stream."""

import json
import time

import anyio

from lash_py import Agent, ModelReply, TextDelta, ToolCall, tool
from lash_py.testing import ScriptedModel

DIRECT = [ToolCall(f"c{n}", "nap", "{}") for n in range(25)]
BATCH = [ToolCall("b", "batch", json.dumps({"tool_calls": [{"tool": "nap"}] * 25}))]


@tool(name="nap")
def blocking_nap() -> None:
    time.sleep(0.1)


@tool(name="nap")
async def async_nap() -> None:
    await anyio.sleep(0.1)


def milliseconds(shell: str, agent: Agent) -> float:
    """The best of five whole runs."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        if shell == "blocking":
            result = agent.run_sync("Go.")
        else:
            result = anyio.run(agent.run, "Go.", backend=shell)
        times.append(time.perf_counter() - start)
        assert {call.status for call in result.calls} == {"success"}
    return min(times) * 1e3


class SlowStream:
    """One call, then 100 ms more of text."""

    async def stream(self, request):
        if len(request.messages) > 1:
            yield ModelReply("Done.")
            return
        yield DIRECT[0]
        for _ in range(5):
            await anyio.sleep(0.02)
            yield TextDelta("word ")
        yield ModelReply([DIRECT[0], "word " * 5])


if __name__ == "__main__":
    for shell in ("blocking", "asyncio", "trio"):
        for kind, nap in (("blocking", blocking_nap), ("async", async_nap)):
            times = [
                milliseconds(shell, Agent(ScriptedModel(script), [nap]))
                for script in (
                    lambda request: DIRECT if len(request.messages) == 1 else "Done.",
                    lambda request: BATCH if len(request.messages) == 1 else "Done.",
                )
            ]
            print(
                f"{shell} shell, {kind} tool: {times[0]:.0f} ms directly, {times[1]:.0f} in batch"
            )
    for eager in (False, True):
        agent = Agent(SlowStream(), [tool(async_nap, name="nap", eager=eager)])
        print(f"slow stream, eager={eager}: {milliseconds('asyncio', agent):.0f} ms")
