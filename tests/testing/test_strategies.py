import json

import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from lash_py import (
    Reasoning,
    Steer,
    Text,
    TextDelta,
    ToolCall,
    ToolSpec,
    check_history,
    from_json,
    to_json,
)
from lash_py.testing import strategies

QUICK = settings(max_examples=40, derandomize=True, database=None, deadline=None)
SEARCH = settings(QUICK, max_examples=2000, phases=[Phase.generate])


@QUICK
@given(strategies.histories(), strategies.messages())
def test_histories_are_valid_and_messages_can_steer(history, message):
    check_history([*history, Steer(message).content])


@QUICK
@given(strategies.replies() | strategies.tool_outputs() | strategies.messages())
def test_values_survive_json(value):
    assert from_json(json.loads(json.dumps(to_json(value), allow_nan=False))) == value


@QUICK
@given(strategies.replies(), st.data())
def test_deltas_spell_their_reply(reply, data):
    deltas = data.draw(strategies.deltas(reply))
    streamed = "".join(delta.text for delta in deltas if isinstance(delta, TextDelta))
    assert streamed == "".join(part.text for part in reply.parts if isinstance(part, Text))
    assert {delta for delta in deltas if isinstance(delta, ToolCall)} == set(reply.calls)


@pytest.mark.parametrize(
    "wanted",
    [
        lambda reply: not reply.parts,
        lambda reply: reply.stop == "length" and reply.calls,
        lambda reply: [type(part) for part in reply.parts[:2]] == [ToolCall, Reasoning],
        lambda reply: any(not call.id for call in reply.calls),
        lambda reply: any(call.arguments[:1] not in "{" for call in reply.calls),
    ],
)
def test_replies_include_the_awkward_ones(wanted):
    assert wanted(find(strategies.replies(), wanted, settings=SEARCH))


def test_calls_follow_the_given_tools():
    tool = ToolSpec("paint", parameters={"properties": {"colour": {"enum": ["red"]}}})
    wanted = ("paint", '{"colour": "red"}')
    assert find(
        strategies.replies([tool]),
        lambda reply: wanted in [(call.name, call.arguments) for call in reply.calls],
        settings=SEARCH,
    )
