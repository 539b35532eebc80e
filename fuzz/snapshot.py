"""A damaged snapshot raises `FormatError`, or gives a machine that can still be brought to an end.

Cancelled, recovered or just answered, it reaches one `Done` with a valid history, and every
snapshot on the way can be restored. An input is a snapshot after one byte, which picks the driver.
"""

import json

from lash_drivers import FencedDriver, StandardDriver, StructuredDriver
from lash_py import (
    Advised,
    AskApproval,
    CallModel,
    Cancel,
    Config,
    Consult,
    Decided,
    Done,
    Elapsed,
    FormatError,
    Machine,
    Message,
    ModelError,
    ModelFailed,
    ModelReplied,
    ModelReply,
    ModelStreamed,
    Recover,
    RunTool,
    Settings,
    Start,
    Steer,
    TextDelta,
    ToolCall,
    ToolOutput,
    ToolReturned,
    ToolSpec,
    Usage,
    check_history,
)

from .common import parsed, strict

TOOLS = [ToolSpec("peek", eager=True, timeout=5), ToolSpec("erase", approval=True), ToolSpec("f")]
CONSULT = ["before_turn", "before_completion", "context_overflow"]
CONFIGS = [
    Config(driver, TOOLS, models=["a", "b"], max_turns=4, max_concurrency=2, consult=CONSULT)
    for driver in (StandardDriver(), FencedDriver(), StructuredDriver({"type": "object"}))
]
PEEK = ToolCall("p", "peek", "{}")
BATCH = ToolCall("b", "batch", {"tool_calls": [{"tool": name} for name in ("erase", "f", "f")]})
OVERRIDES = {"tools": TOOLS[:2], "settings": Settings(seed=1), "messages": [Message("user", "Hi")]}


def seeds():
    """Return snapshots of real runs, in every phase."""
    found = []
    for number, config in enumerate(CONFIGS):
        machine = Machine(config)
        text = "Hm\n```\nCALL erase\n{}\n```"
        script = [
            lambda id: ModelFailed(id, ModelError("Long.", kind="context_overflow")),
            lambda id: Advised(id, [Message("user", "Short.", covers=(0, 0))], OVERRIDES),
            lambda id: ModelFailed(id, ModelError("Busy.", True)),
            Elapsed,
            lambda id: ModelReplied(id, ModelReply("Hm", "malformed", usage=Usage(1, 2))),
            Advised,
            lambda id, text=text: ModelStreamed(id, TextDelta(text[:-2])),
            lambda id: ModelStreamed(id, PEEK),
            lambda id: Steer("Also."),
            lambda id, text=text: ModelReplied(id, ModelReply([text, PEEK, BATCH])),
        ]
        for input in _inputs(machine, [Advised, *script]):
            found.append(
                b"%d%s" % (number, json.dumps(machine.snapshot(), separators=",:").encode())
            )
            machine.handle(input)
        found.append(b"%d%s" % (number, json.dumps(machine.snapshot(), separators=",:").encode()))
    return list(dict.fromkeys(found))


def _inputs(machine, script=()):
    """Yield the script's answers to the first open effect, and then plain ones."""
    script = list(script)
    if not (machine.pending or machine.result):
        yield Start("Go.")
    for _ in range(200):
        if machine.result:
            return
        assert machine.pending, "the run is neither waiting nor done"
        match machine.pending[0]:
            case effect if script:
                yield script.pop(0)(effect.id)
            case CallModel(id):
                yield ModelStreamed(id, TextDelta("`\n{}"))
                yield ModelReplied(id, ModelReply("`\n{}"))
            case RunTool(id):
                yield ToolReturned(id, ToolOutput(1, messages=["See."]))
            case AskApproval(id):
                yield Decided(id, "approve")
            case Consult(id):
                yield Advised(id)
            case effect:
                yield Elapsed(effect.id)
    raise AssertionError("the run does not end")


def check(data):
    config, snapshot = CONFIGS[data[0] % 3 if data else 0], parsed(data[1:])
    for first in Cancel(), Recover(), None:
        try:
            machine = Machine.restore(config, snapshot)
        except FormatError:
            return
        if first is None:  # Fail the request, so that the retry and the fallback are reached.
            asked = [each.id for each in machine.pending if isinstance(each, CallModel)]
            first = (
                ModelFailed(asked[0], ModelError("", True)) if asked else Cancel(after_turn=True)
            )
        was_done, outputs = machine.result is not None, machine.handle(first)
        twin = Machine.restore(config, strict(machine.snapshot()))
        assert twin.pending == machine.pending
        for input in _inputs(machine):
            outputs += machine.handle(input)
        assert [each for each in outputs if isinstance(each, Done)] == outputs[-1:]
        assert was_done != bool(outputs)
        check_history(machine.result.history)
        assert Machine.restore(config, strict(machine.snapshot())).result == machine.result
