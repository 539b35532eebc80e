"""Whatever a `batch` call's arguments, just its sound entries run, and each gets its own row."""

import json

from lash_drivers import StandardDriver
from lash_py import (
    Config,
    Machine,
    ModelReplied,
    ModelReply,
    RunTool,
    Start,
    ToolCall,
    ToolOutput,
    ToolReturned,
    ToolSpec,
    check_history,
    parse_json,
)

from .common import stored

NUMBERED = {"type": "object", "properties": {"n": {"type": "string"}}, "required": ["n"]}
CONFIG = Config(StandardDriver(), [ToolSpec("any"), ToolSpec("named", "", NUMBERED)])


def seeds():
    mixed = [{"tool": name, "parameters": {"n": "1"}} for name in ("named", "any", "batch", "nope")]
    lists = [[{"tool": "any"}], mixed, [{"tool": "any"}] * 26, [{"tool": "named"}, 3], []]
    return [json.dumps({"tool_calls": entries}).encode() for entries in lists]


def expected(text):
    """Return each entry's arguments, or `None` if it must not run; nothing for a bad batch."""
    try:
        entries = parse_json(text)["tool_calls"]
        names = [entry["tool"] for entry in entries]
    except (ValueError, TypeError, KeyError):
        return []
    if not all(isinstance(name, str) and name for name in names):
        return []
    runs = []
    for name, entry in zip(names, entries, strict=True):
        given = {} if entry.get("parameters") is None else entry["parameters"]
        fits = isinstance(given, dict) and (
            name == "any" or (name == "named" and isinstance(given.get("n"), str))
        )
        runs.append(given if fits and len(runs) < 25 else None)
    return runs


def check(data):
    text = data.decode(errors="replace")
    machine, runs = Machine(CONFIG), expected(text)
    id = machine.handle(Start("Go."))[-1].id
    outputs = machine.handle(ModelReplied(id, ModelReply(ToolCall("b", "batch", text))))
    started = [each for each in outputs if isinstance(each, RunTool)]
    assert [(each.call.id, each.arguments) for each in started] == [
        (f"b:{index:02}", given) for index, given in enumerate(runs) if given is not None
    ]
    for each in reversed(started):
        machine.handle(ToolReturned(each.id, ToolOutput(each.arguments)))
    assert machine.result is None, machine.result
    check_history(machine.history)
    assert stored(machine.history) == machine.history
    (result,) = machine.history[-1].parts
    assert result.status == ("success" if runs else "failure")
    rows = result.content[0].value["results"] if runs else []
    assert [(row["index"], row.get("result")) for row in rows] == list(enumerate(runs))
    assert all(row["success"] or row["error"] for row in rows)
