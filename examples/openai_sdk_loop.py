"""Keep your own loop and the official OpenAI SDK (`pip install openai`), and take the machine.

The codec spells each request and reads each response. The machine checks arguments, pairs calls
with results and decides on retries.
"""

import time
from collections import deque

import openai
from _server import say, scripted_provider

from lash_drivers import StandardDriver
from lash_py import (
    CallModel,
    Config,
    Done,
    Effect,
    Elapsed,
    Machine,
    ModelError,
    ModelFailed,
    ModelReplied,
    RunTool,
    Start,
    Wait,
    tool,
)
from lash_transports import codec

CODEC = codec("openai-chat", "scripted", stream=False)


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def ask(client, request):
    """Return a `ModelReply` or a `ModelError`."""
    try:
        return CODEC.decode_json(client.chat.completions.create(**CODEC.encode_json(request)))
    except openai.APIStatusError as error:
        decoder = CODEC.decoder(error.status_code, dict(error.response.headers))
        decoder.feed(error.response.content)
        return decoder.close()
    except openai.APIConnectionError as error:
        return ModelError(str(error), retryable=True, kind="connection")


def run(client, prompt):
    machine = Machine(Config(StandardDriver(), tools=[add.spec]))
    todo = deque(machine.handle(Start(prompt, run_id="r1")))
    while True:
        match effect := todo.popleft():
            case CallModel(id, request):
                reply = ask(client, request)
                answer = ModelFailed if isinstance(reply, ModelError) else ModelReplied
                todo += machine.handle(answer(id, reply))
            case RunTool():
                todo += machine.handle(add.invoke_sync(effect))
            case Wait(id, seconds):
                time.sleep(seconds)
                todo += machine.handle(Elapsed(id))
            case Done(result):
                return result
            case Effect():
                raise NotImplementedError(effect)


def script(messages):
    """The stand-in for a model gets its first call wrong, and is told why."""
    last = messages[-1]
    if last["role"] == "user":
        return say(calls=[("c1", "add", {"a": "two", "b": 3})])
    if last["tool_call_id"] == "c1":
        return say(calls=[("c2", "add", {"a": 2, "b": 3})])
    return say(f"It is {last['content']}.")


if __name__ == "__main__":
    with (
        scripted_provider(script) as url,
        openai.OpenAI(base_url=url, api_key="unused", max_retries=0) as client,
    ):
        result = run(client, "What is two plus 3?")
    for record in result.calls:
        print(f"{record.call.name} {record.call.arguments}: {record.status}, {record.output.value}")
    print(f"{result.outcome}: {result.text}")
    raise SystemExit(result.failed)
