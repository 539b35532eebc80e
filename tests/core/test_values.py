import copy
import pickle
from collections import deque
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel

from lash_drivers import StandardDriver
from lash_py import (
    Advised,
    Attachment,
    Cancel,
    Config,
    Consult,
    Decided,
    Finish,
    FormatError,
    History,
    HistoryError,
    Json,
    Machine,
    Message,
    ModelError,
    ModelReply,
    Opaque,
    Overrides,
    Reasoning,
    Replay,
    ResponseFormat,
    Settings,
    Start,
    Steer,
    Text,
    ToolCall,
    ToolOutput,
    ToolResult,
    ToolSpec,
    Usage,
    check_history,
    from_json,
    to_json,
)
from tests.support.bench import Bench, batch, call, through_json

USER = Message("user", "Go.")
RESULT = ToolResult("a", "add", "success", "1")
ASKED, ANSWERED = Message("assistant", [call("a")]), Message("tool", [RESULT])


def test_values_inputs_effects_and_events_survive_json():
    signed = Replay("issuer", {"$type": "Text", "n": [1.0, True]})
    media = [
        Attachment("image/png", b"\0\xff"),
        Attachment("a/b", url="u"),
        Attachment("a/b", ref="r"),
    ]
    settings = Settings(
        temperature=0, response_format=ResponseFormat({}), hosted_tools=["web_search"]
    )
    run = Bench(consult=["before_completion"], settings=settings, prompt=["Look", *media])
    run.reply(Reasoning("hm", replay=signed), Opaque({"$type": 1}), batch("b", "add", "pay"))
    run.give("b:00", ["x", *media], metadata={"k": None}).decide("b:01", "reject")
    run.reply(Text("Hi", phase="final"), usage=Usage(1, 2)).answer(Consult, Advised)
    inputs = [Start(None), Steer("x"), Cancel(True), Advised("i", "x", Overrides(messages=[USER]))]
    for value in [*run.log, *inputs, ModelError("x", True, status=500, retry_after=1)]:
        data = through_json(to_json(value))
        assert from_json(data) == value
        assert to_json(from_json(data)) == data
    assert pickle.loads(pickle.dumps(run.result)) == run.result == copy.deepcopy(run.result)


@pytest.mark.parametrize(
    ("data", "why"),
    [
        ({"$type": "Hologram"}, "unknown type 'Hologram'.*upgrade"),
        ({"$type": "Text", "text": "", "colour": 1}, "Text has no 'colour'"),
        ({"$type": "Text", "text": 1}, "Text.text cannot be 1"),
        ({"$type": "Text"}, "missing"),
        ({"$type": "Message", "role": "robot", "parts": []}, "Message.role"),
        ({"$type": "Message", "role": "user", "parts": [1]}, "Message.parts"),
        ({"$type": "bytes", "base64": "!"}, "not a lash-py value"),
        ({"$type": ["Text"]}, "not a lash-py value"),
    ],
)
def test_a_damaged_form_is_refused(data, why):
    with pytest.raises(FormatError, match=why):
        from_json(data)


@pytest.mark.parametrize(
    ("history", "index"),
    [
        ([USER, ASKED], 1),
        ([USER, ASKED, USER, ANSWERED], 1),
        ([USER, ANSWERED], 1),
        ([USER, ASKED, ANSWERED, ANSWERED], 3),
        ([ASKED, Message("tool", [RESULT, RESULT])], 1),
        ([ASKED, Message("tool", [RESULT, "text"])], 1),
        ([USER, Message("tool", [])], 1),
        ([Message("user", [call("a")]), ANSWERED], 0),
        ([USER, Message("user", [RESULT])], 1),
        ([Message("assistant", [call("")])], 0),
        ([Message("assistant", [call("a"), call("a")]), ANSWERED], 0),
        ([ASKED, ANSWERED, Message("user", "S", covers=(0, 0))], 2),
    ],
)
def test_a_history_that_breaks_pairing_is_refused_with_the_index_at_fault(history, index):
    with pytest.raises(HistoryError, match=f"^message {index}: ") as caught:
        check_history(history)
    assert caught.value.index == index


def test_ids_may_repeat_between_turns_of_a_foreign_history():
    assert Bench(history=[ASKED, ANSWERED, ASKED, ANSWERED]).result is None


def test_a_history_is_an_ordinary_sequence():
    history = History([USER, ASKED, ANSWERED])
    assert history == [USER, ASKED, ANSWERED] == history[:1] + history[1:]
    assert (history[-1], history[::-2]) == (ANSWERED, (ANSWERED, USER))
    assert list(history[:1]) + history[1:] == history
    with pytest.raises(IndexError):
        history[3]


def test_a_fold_sees_each_message_of_a_run_once():
    run, seen = Bench(), []
    old = run.request.messages
    for turn in range(3):
        mapped = run.request.messages.map("k", lambda m: seen.append(m) or (m if m.calls else None))
        assert len(mapped) == turn
        run.reply(call(f"c{turn}")).give(f"c{turn}")
    assert seen == run.history[:5]
    assert old.map("k", lambda m: m) == [USER]


class Colour(Enum):
    RED = "red"


@dataclass
class Point:
    x: int


class Model(BaseModel):
    day: date


class Spiteful:
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (
            {1: Colour.RED, (1, 2): {3, 1}, None: deque([()])},
            {"1": "red", "[1,2]": [1, 3], "null": [[]]},
        ),
        ([Point(1), Model(day=date(2026, 1, 2))], [{"x": 1}, {"day": "2026-01-02"}]),
        (
            [Decimal("1.10"), PurePosixPath("/a"), b"\xff", date(2026, 1, 2)],
            ["1.10", "/a", "/w==", "2026-01-02"],
        ),
        (
            [timedelta(minutes=1), timedelta(seconds=-0.5), timedelta()],
            ["PT60S", "-PT0.5S", "PT0S"],
        ),
        ([float("inf"), "a\ud83d", "\ud83d\ude00"], ["Infinity", "a\ufffd", "😀"]),
        (Spiteful(), "<unreadable Spiteful>"),
    ],
)
def test_any_return_value_becomes_json(value, data):
    assert ToolOutput(value).value == data


def test_loosely_typed_fields_are_stored_in_a_form_that_loads():
    loose = [ModelError("x", 1, status="429"), ToolSpec("f", approval=1), Overrides(model="\ud800")]
    exact = [
        ModelError("x", True, status=429),
        ToolSpec("f", approval=True),
        Overrides(model="\ufffd"),
    ]
    assert from_json(through_json(to_json(loose))) == exact


def test_nothing_unsendable_is_loaded():
    data = {"\ud800": [float("nan"), {"$type": "Elapsed", "id": "\ud800"}]}
    assert to_json(from_json(data)) == {"\ufffd": ["NaN", {"$type": "Elapsed", "id": "\ufffd"}]}


def test_an_output_is_a_copy_and_arguments_may_be_a_mapping():
    value = [1]
    output = ToolOutput(value)
    value.append(2)
    assert output.content == (Json([1]),)
    assert ToolCall(None, "f", {"é": 1}) == ToolCall("", "f", '{"é":1}')


@pytest.mark.parametrize(
    "make",
    [
        lambda: Steer([call("a")]),
        lambda: Steer(Message("user", "x", covers=(0, 0))),
        lambda: Start(ANSWERED),
        lambda: Advised("i", [ASKED]),
        lambda: Overrides(messages=[ASKED]),
        lambda: ToolOutput(1, messages=[ANSWERED]),
        lambda: ToolOutput(1, control=Finish("answered")),
        lambda: ToolOutput(1, "fine"),
        lambda: ToolResult("a", "f", "success", [RESULT]),
        lambda: ModelReply([RESULT]),
        lambda: ModelReply([], stop="tool_calls"),
        lambda: Decided("i", "yes"),
        lambda: Message("robot", "x"),
        lambda: Message("user", {"text": "x"}),
        lambda: Message("user", None),
        lambda: Text(None),
        lambda: Attachment("image/png"),
        lambda: Attachment("image/png", "text"),
        lambda: ToolSpec(""),
        lambda: ToolSpec("f", timeout=0),
        lambda: Finish("paused"),
        lambda: ToolSpec("f", timeout="5"),
        lambda: Text("x", phase="last"),
        lambda: Settings(temperature=float("nan")),
        lambda: Settings(response_format={"type": "json_object"}),
        lambda: Overrides(settings={"temperature": 0}),
        lambda: ModelReply([], usage=None),
    ],
)
def test_a_value_that_makes_no_sense_is_refused(make):
    with pytest.raises((ValueError, TypeError)):
        make()


def test_a_driver_or_tool_in_the_wrong_place_says_what_goes_there():
    with pytest.raises(TypeError, match=r"Machine\(Config\(driver\)\)"):
        Machine(StandardDriver())
    with pytest.raises(TypeError, match=r"got function; for a tool, pass its \.spec"):
        Config(StandardDriver(), [lambda: None])
