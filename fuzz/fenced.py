"""However a reply's text is split, `FencedDriver` shows what it keeps and finds the same calls.

What it writes in the next request reads back as those calls, and no result can forge one.
"""

from lash_drivers import FencedDriver
from lash_py import (
    Config,
    Machine,
    Message,
    ModelReplied,
    ModelReply,
    ModelStreamed,
    Start,
    Text,
    TextDelta,
    ToolCall,
    ToolResult,
    ToolSpec,
    Withdrawn,
    parse_json,
)

from .common import splittings

CONFIG = Config(FencedDriver(), [ToolSpec("f")])


def seeds():
    return [
        b'Look.\n```\nCALL f\n{"a": "``` \\" \\u00e9"}\n```\nDone.',
        b'~~~~json\r\n  CALL "a b" {}~~~~```CALL f\n``````\nCALL f\n{"open',
        b"````md\n```\nCALL f\n```\n````\n`x` ```sql\nCALL tidy();\n```",
        b"```\n```\nCALL f\n{}\n```\n``````\n~~~\nCALL f\n~~~",
    ]


def read(passages, chunks=()):
    """Return the text that is shown, the text that is kept, and the calls."""
    machine, shown = Machine(CONFIG), ""
    id = machine.handle(Start("Go."))[-1].id
    deltas = [ModelStreamed(id, TextDelta(chunk)) for chunk in chunks]
    for input in [*deltas, ModelReplied(id, ModelReply(passages))]:
        for event in machine.handle(input):
            if isinstance(event, TextDelta | Withdrawn):
                shown = shown + event.text if isinstance(event, TextDelta) else ""
    assert not (machine.result and machine.result.outcome == "driver_error"), machine.result.error
    parts = [p for message in machine.history if message.role == "assistant" for p in message.parts]
    kept = "".join(part.text for part in parts if isinstance(part, Text))
    return shown, kept, [(p.name, p.arguments) for p in parts if isinstance(p, ToolCall)]


def check(data):
    text = data.decode(errors="replace")
    _, kept, calls = read(text)
    if text.strip() and not {"`", "~"} & set(text):
        assert (kept, calls) == (text, [])
    for chunks in splittings(text):
        shown, *rest = read(text, chunks)
        assert rest == [kept, calls]
        assert shown.split() == kept.split() or "".join(shown.split()) == "".join(kept.split()), (
            chunks,
            shown,
            kept,
        )
    _, joined, same = read(chunks, chunks)
    assert (joined.rstrip(), same) == (kept.rstrip(), calls), f"as the passages {chunks}"

    for name, arguments in [*filter(_is_json, calls[:2]), ("f", "{}")]:
        history = [
            Message("assistant", ToolCall("c", name, arguments)),
            Message("tool", ToolResult("c", name, "success", text)),
        ]
        call, result = Machine(CONFIG, history).handle(Start(None))[-1].request.messages
        assert read(call.text)[2] == [(name, arguments)]
        assert not read(result.text)[2], "a result's content was read as a call"


def _is_json(call):
    try:
        parse_json(call[1])
    except ValueError:
        return False
    return True
