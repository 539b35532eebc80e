import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from lash_py import (
    ArgumentsDelta,
    Message,
    ModelError,
    ModelInfo,
    ModelReply,
    ModelRequest,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    Usage,
)
from lash_py.testing import ScriptedModel

REQUEST = ModelRequest(messages=[Message("user", "What now?")])
CALL = ToolCall("c1", "add", '{"a": 1}')
BUSY = ModelError("busy", retryable=True)


def play(step):
    return list(ScriptedModel([step]).stream_sync(REQUEST))


def test_text_streams_in_pieces_then_as_a_part_then_as_a_reply():
    pieces = [TextDelta(" "), TextDelta("It "), TextDelta("is\n\n"), TextDelta("5")]
    assert play(" It is\n\n5") == [*pieces, Text(" It is\n\n5"), ModelReply(" It is\n\n5")]


def test_parts_stream_in_order_and_calls_are_numbered():
    parts = [Reasoning("hm"), CALL, "and", ToolCall("c2", "now")]
    assert play(parts) == [
        ReasoningDelta("hm"),
        Reasoning("hm"),
        ArgumentsDelta('{"a": ', id="c1", name="add"),
        ArgumentsDelta("1}", id="c1", name="add"),
        CALL,
        TextDelta("and"),
        Text("and"),
        ArgumentsDelta("", index=1, id="c2", name="now"),
        parts[3],
        ModelReply(parts),
    ]
    assert play(CALL) == play([CALL])
    assert play([]) == [ModelReply([])]


def test_a_reply_keeps_its_stop_and_usage():
    reply = ModelReply("cut", "length", usage=Usage(3, 4))
    assert play(reply) == [TextDelta("cut"), Text("cut"), reply]


@pytest.mark.parametrize(
    "step", [[BUSY], [ModelReply("quiet")], [CALL, BUSY], [TextDelta("a"), ModelReply("b")]]
)
def test_a_list_with_an_ending_is_yielded_as_it_is(step):
    assert play(step) == step


def test_an_error_and_a_cut():
    assert play(BUSY) == [BUSY]
    *deltas, end = play([TextDelta("half"), CALL])
    assert deltas == [TextDelta("half"), CALL]
    assert (end.kind, end.retryable) == ("cut", True)


def test_a_function_sees_each_request():
    model = ScriptedModel(lambda request: request.messages[-1].text.upper())
    assert [list(model.stream_sync(REQUEST))[-1].text for _ in "ab"] == ["WHAT NOW?"] * 2
    assert model.requests == [REQUEST, REQUEST]


def test_running_out_says_so():
    model = ScriptedModel(["one"])
    list(model.stream_sync(REQUEST))
    with pytest.raises(AssertionError, match=r"ran out: it has 1 step.*request 2.*What now\?"):
        list(model.stream_sync(REQUEST))


@pytest.mark.parametrize("script", ["text", CALL, [None], [[{"a": 1}]], [[BUSY, "late"]]])
def test_a_wrong_script_is_refused_at_once(script):
    with pytest.raises((TypeError, ValueError), match="step"):
        ScriptedModel(script)


def test_name_and_info():
    assert ScriptedModel([]).info == ModelInfo("scripted")
    info = ModelInfo("a", tools=False)
    assert ScriptedModel([], info=info).info == info
    assert ScriptedModel([], info=info, name="b").info == ModelInfo("b", tools=False)


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_async_streams_the_same_and_can_be_cancelled(backend):
    async def main():
        model = ScriptedModel(["a b"])
        with anyio.CancelScope() as scope:
            scope.cancel()
            await anext(model.stream(REQUEST))
        assert scope.cancelled_caught
        return [item async for item in model.stream(REQUEST)]

    assert anyio.run(main, backend=backend) == play("a b")


def test_threads_get_each_step_once():
    model = ScriptedModel(map(str, range(200)))
    with ThreadPoolExecutor(8) as pool:
        texts = pool.map(lambda _: list(model.stream_sync(REQUEST))[-1].text, range(200))
    assert sorted(map(int, texts)) == list(range(200))


def test_it_needs_no_hypothesis():
    code = "import sys; from lash_py.testing import ScriptedModel; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "lash_py.testing" in modules and "hypothesis" not in modules
