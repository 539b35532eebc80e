"""check_codec passes our codecs, and catches bugs planted in a small one for a wire of its own."""

import json
from pathlib import Path

import pytest

from lash_py import ModelReply, Reasoning, Text, ToolCall
from lash_py.testing import check_codec
from lash_transports import codec
from tests.transports import streams
from tests.transports.wires import MODELS, WIRES, sse

SOURCE = (Path(__file__).parent / "lines_codec.py").read_text()
EVENTS = [
    {"thought": "Hm.", "signature": "abc"},
    {"text": "Let me "},
    {"text": "look é😀."},
    {"id": "c", "name": "find", "arguments": "{}"},
    {"end": True},
]
SAMPLE = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS).encode()
REPLY = ModelReply([Reasoning("Hm."), Text("Let me look é😀."), ToolCall("c", "find", "{}")])


@pytest.mark.parametrize("wire", WIRES)
def test_our_codecs_pass(wire):
    stopped = [*streams.text(wire, "Once ", "upon"), *streams.ending(wire, "length")]
    check_codec(codec(wire, MODELS[wire]), [sse(*streams.turn(wire)), sse(*stopped)])


def check(old="", new=""):
    assert old in SOURCE
    exec(SOURCE.replace(old, new), namespace := {})
    check_codec(namespace["Lines"](), [(SAMPLE, REPLY)], headers={})


def test_a_codec_for_another_wire_passes():
    check()


BUGS = [
    ("decodes", 'event["name"]', 'event["id"]'),
    ("deltas", 'TextDelta(event["text"])', 'TextDelta(event["text"].strip())'),
    ("splits", "self.rest + chunk", "chunk"),
    ("splits", "self.rest + chunk", "self.rest + chunk.decode(errors='ignore').encode()"),
    ("independent", 'self.parts, self.rest = [], b""', 'Reader.parts, self.rest = [], b""'),
    ("cuts", "not self.ended", "not self.parts"),
    ("cuts", 'ModelError("cut", True)', 'ModelError("cut")'),
    ("garbage", "except Exception", "except ValueError"),
    ("statuses", "self.status != 200", "self.status == 500"),
    ("statuses", "self.status == 429 or ", ""),
    ("statuses", ", retry_after=wait", ""),
    ("complete", "request.system", "''"),
    ("complete", "in message.parts", "in message.parts[::-1]"),
    ("complete", "part.status", "'done'"),
    ("complete", '"text": part.text', '"text": part.text.encode("ascii", "ignore").decode()'),
    ("arguments", "as_object(part.arguments)", "part.arguments"),
    ("arguments", "parse_json(text)", "json.loads(text[:100])"),
    ("private", '"role": message.role', '"role": message.role, **message.metadata'),
    ("private", '"result": part.text', '"result": [part.text, repr(part.record)]'),
    ("private", "part.replay and part.replay.issuer == ISSUER", "True"),
    ("prefixes", '"system":', '"count": len(messages), "system":'),
    ("prefixes", '"messages": messages', '"messages": [[m, m is messages[-1]] for m in messages]'),
    ("incremental", "return list(self)", "return [self.pop(0) for _ in list(self)]"),
    ("replay", " and part.replay.issuer == ISSUER", ""),
    ("replay", "Replay(ISSUER,", "Replay('someone',"),
]


@pytest.mark.parametrize(("rule", "old", "new"), BUGS, ids=[bug[0] for bug in BUGS])
def test_planted_bugs_are_caught(rule, old, new):
    with pytest.raises(AssertionError, match=f"Lines breaks the rule '{rule}'"):
        check(old, new)


@pytest.mark.parametrize("samples", [[], ["text"], b"body"])
def test_it_does_not_pass_for_want_of_samples(samples):
    with pytest.raises(ValueError, match="at least one response body"):
        check_codec(codec("gemini", "m"), samples)
