"""A small loop for driver tests, which restores the machine from JSON before every input."""

import json
from collections import deque
from types import SimpleNamespace

from lash_py import (
    CallModel,
    Config,
    Machine,
    ModelError,
    ModelFailed,
    ModelReplied,
    ModelReply,
    ModelStreamed,
    RunTool,
    Start,
    TextDelta,
    ToolOutput,
    ToolReturned,
    ToolSpec,
    Withdrawn,
)

NUMBER = {"type": "number"}
ADD = ToolSpec("add", "Add two.", {"type": "object", "properties": {"a": NUMBER, "b": NUMBER}})


def drive(driver, *replies, tools=(ADD,), history=(), chunks=None, output=None, **options):
    """Play every reply. `chunks` are streamed before the first, and `output` answers any call."""
    config = Config(driver, tools, **options)
    run = SimpleNamespace(requests=[], ran=[], shown="", events=[])
    machine, replies = Machine(config, history), deque(replies)
    inputs = deque([Start("Go.")])
    while inputs:
        snapshot = json.loads(json.dumps(machine.snapshot()))
        if not isinstance(inputs[0], ModelStreamed):
            twin = Machine.restore(config, snapshot)
            assert twin.pending == machine.pending
        else:
            twin = None
        outputs = machine.handle(given := inputs.popleft())
        assert twin is None or twin.handle(given) == outputs
        for each in outputs:
            run.events.append(each)
            if isinstance(each, CallModel):
                run.requests.append(each.request)
                inputs += [ModelStreamed(each.id, TextDelta(chunk)) for chunk in chunks or ()]
                chunks, reply = None, replies.popleft()
                if isinstance(reply, ModelError):
                    inputs.append(ModelFailed(each.id, reply))
                else:
                    reply = reply if isinstance(reply, ModelReply) else ModelReply(reply)
                    inputs.append(ModelReplied(each.id, reply))
            elif isinstance(each, RunTool):
                run.ran.append((each.call.name, each.arguments))
                answer = output or ToolOutput(sum(each.arguments.values()))
                inputs.append(ToolReturned(each.id, answer))
            elif isinstance(each, TextDelta):
                run.shown += each.text
            elif isinstance(each, Withdrawn):
                run.shown += "<withdrawn>"
    assert not replies, machine.result
    run.result = machine.result
    return run
