import json

import pytest
from attrs import evolve

from lash_drivers import FencedDriver, StructuredDriver
from lash_py import Text, ToolCall
from lash_py.testing import check_driver

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}


def fenced(reply):
    def block(call):
        return Text(f"\n```\nCALL {json.dumps(call.name)}\n{call.arguments}\n```\n")

    return evolve(reply, parts=[block(p) if isinstance(p, ToolCall) else p for p in reply.parts])


def answering(reply):
    """Make some of the texts and calls into answers, right and wrong."""

    def answer(part):
        if isinstance(part, ToolCall) and len(part.name + part.arguments) % 3 == 0:
            return evolve(part, name="final_answer")
        return Text('{"a": 1}') if isinstance(part, Text) and len(part.text) % 2 else part

    return evolve(reply, parts=map(answer, reply.parts))


@pytest.mark.parametrize(
    ("driver", "replies"),
    [
        (FencedDriver(), fenced),
        (StructuredDriver(SCHEMA), answering),
        (StructuredDriver(SCHEMA, mode="native"), answering),
        (StructuredDriver(list[int], mode="prompt"), answering),
        (StructuredDriver(SCHEMA, FencedDriver()), lambda reply: fenced(answering(reply))),
    ],
    ids=["fenced", "structured", "native", "prompt", "both"],
)
def test_the_nine_laws(driver, replies):
    check_driver(driver, replies=replies, runs=50)
