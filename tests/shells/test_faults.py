"""Every fault in docs/faults.md, over loopback HTTP, in each shell."""

import json
import threading
from datetime import date

import anyio
import pytest
import trio
import trio.testing

from lash_py import (
    Agent,
    ModelError,
    ModelReply,
    Retrying,
    RunFailed,
    TextDelta,
    ToolCall,
    ToolContext,
    Withdrawn,
    tool,
)
from lash_py.testing import ScriptedModel
from tests.shells.parts import ADD, add, call, roles, statuses, told, wait
from tests.support.server import body, chat, status

LONG = "This answer is never finished."


@pytest.fixture
def survive(shell, serve):
    """Run against the script, then prove that the history can be sent by sending it."""

    def run(*script, tools=(add,), http=None, **options):
        server = run.server = serve(*script, "Next.", **http or {})
        agent = Agent(server.model, tools, backoff=0, **options)
        result = shell.stream(agent, "Go", check=False)
        assert len(server.requests) == len(script)
        assert shell.run(agent, "And now?", history=result.history).text == "Next."
        waiting = []
        for message in json.loads(server.requests[-1].body.decode())["messages"]:
            if message["role"] == "tool":
                assert message["tool_call_id"] == waiting.pop(0)
            else:
                assert not waiting
                waiting = [each["id"] for each in message.get("tool_calls", ())]
                assert all(waiting) and len(set(waiting)) == len(waiting)
                for each in message.get("tool_calls", ()):
                    assert isinstance(json.loads(each["function"]["arguments"]), dict)
        return result

    return run


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (ToolCall("c0", "add", '{"a": 2,'), "not valid JSON"),
        (ToolCall("c0", "add", '{"a": "two", "b": 3}'), "do not fit"),
        (ToolCall("c0", "plus", "{}"), "The tools are: add"),
    ],
)
def test_a_bad_call_is_explained_and_the_run_goes_on(survive, bad, why):
    result = survive(bad, ADD, "Five.")
    assert (result.text, statuses(result)) == ("Five.", ["failure", "success"])
    assert why in survive.server.requests[1].json["messages"][-1]["content"]


@pytest.mark.parametrize("id", ["same", ""])
def test_repeated_and_missing_ids_are_made_unique(survive, id):
    calls = [ToolCall(id, "add", {"a": a, "b": 0}) for a in range(3)]
    result = survive(calls[:2], calls[2], "Done.")
    assert told(result) == ["0", "1", "2"]
    assert len({record.call.id for record in result.calls}) == 3


def test_an_empty_first_reply_is_an_error(survive):
    result = survive(chat())
    assert (result.outcome, result.error.kind) == ("provider_error", "empty_response")


def test_an_empty_reply_after_results_is_an_empty_answer(survive):
    result = survive(["Let me add.", ADD], chat())
    assert (result.outcome, result.text, told(result)) == ("answered", "", ["5"])


def test_output_cut_off_inside_arguments_runs_nothing(survive):
    result = survive(ModelReply(["Adding.", ADD, ToolCall("c2", "add", '{"a": 1')], "length"))
    assert (result.outcome, result.text) == ("incomplete", "Adding.")
    assert set(statuses(result)) == {"not_run"}


def test_the_turn_limit_keeps_every_result(survive):
    result = survive(ADD, ADD, max_turns=2)
    assert (result.outcome, told(result)) == ("max_turns", ["5", "5"])


def test_a_failure_raises_with_the_result_unless_unchecked(shell, serve):
    agent = Agent(serve(ADD, ADD).model, [add], max_turns=1)
    with pytest.raises(RunFailed, match="max_turns") as caught:
        shell.run(agent, "Go")
    assert told(caught.value.result) == ["5"]
    with pytest.raises(RunFailed):
        shell.stream(agent, "Go")
    shell.check_events()


BROKEN = {
    "cut": chat(LONG).cut(2),
    "dropped": chat(LONG).drop(2),
    "reset": chat(LONG).reset(2),
    "reset before the head": chat(LONG).reset(),
    "cut inside a call": chat(ADD).cut(2),
    "error inside a 200": chat(LONG).fail(2),
    "429": status(429, headers={"retry-after": "0"}),
    "500": status(500),
    "503": status(503, headers={"retry-after": "0"}),
    "502 in HTML": body("<h1>Bad gateway</h1>", 502, {"content-type": "text/html"}),
    "not JSON": body('{"choices": [{"mess'),
}


def shown(events):
    text = ""
    for event in events:
        if isinstance(event, TextDelta | Withdrawn):
            text = text + event.text if isinstance(event, TextDelta) else ""
    return text


@pytest.mark.parametrize("fault", BROKEN)
def test_what_can_succeed_later_is_retried_and_its_output_withdrawn(survive, shell, fault):
    result = survive(BROKEN[fault], "Whole.")
    assert result.text == shown(shell.events) == "Whole."
    assert roles(result) == ["user", "assistant"]
    assert [event.attempt for event in shell.seen(Retrying)] == [2]
    first, second, _ = survive.server.requests
    assert first.body == second.body


@pytest.mark.parametrize("after", [None, 2])
def test_a_stalled_stream_times_out(shell, serve, after):
    server = serve(*[chat(LONG).stall(after)] * 2, timeout=0.1)
    result = shell.stream(Agent(server.model, backoff=0, max_retries=1), "Go", check=False)
    assert (result.outcome, result.error.kind) == ("provider_error", "timeout")
    assert (len(shell.seen(Retrying)), shown(shell.events), roles(result)) == (1, "", ["user"])
    server.wait_open(0)


def test_a_cut_stream_is_never_an_answer(survive, shell):
    result = survive(ADD, *[BROKEN["cut"]] * 3)
    assert (result.outcome, result.error.kind) == ("provider_error", "cut")
    assert (result.text, shown(shell.events), told(result)) == ("", "", ["5"])


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (status(400), "invalid_request"),
        (status(401), "auth"),
        (status(429, code="insufficient_quota"), "quota"),
        (status(429, headers={"retry-after": "86400"}), "rate_limit"),
        (status(400, code="context_length_exceeded"), "context_overflow"),
    ],
)
def test_what_cannot_succeed_soon_is_not_retried(survive, answer, kind):
    result = survive(answer)
    assert (result.outcome, result.error.kind) == ("provider_error", kind)


def test_a_fallback_takes_over_when_retries_are_spent(shell, serve):
    first, second = serve(*[status(500)] * 3), serve(ADD, "Five.")
    agent = Agent(first.model, [add], fallbacks=[second.model], backoff=0)
    assert shell.stream(agent, "Go").text == "Five."
    assert [event.attempt for event in shell.seen(Retrying)] == [2, 3, 1]
    assert (len(first.requests), len(second.requests)) == (3, 2)


def on_mock_clock(agent):
    async def main():
        began = trio.current_time()
        return await agent.run("Go"), trio.current_time() - began

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def test_backoff_doubles_less_jitter():
    times = []

    def script(request):
        times.append(trio.current_time())
        return ModelError("down", True) if len(times) < 4 else "Up."

    on_mock_clock(Agent(ScriptedModel(script), backoff=10, max_retries=3))
    for before, after, most in zip(times, times[1:], [10, 20, 40], strict=False):
        assert most * 0.75 <= after - before <= most


def test_retry_after_replaces_backoff():
    model = ScriptedModel([ModelError("busy", True, retry_after=90), "Up."])
    assert on_mock_clock(Agent(model))[1] == 90


@pytest.mark.parametrize("code", [429, 503])
def test_retry_after_is_read_from_the_wire_and_a_cancel_ends_the_wait(shell, serve, code):
    agent = Agent(serve(status(code, headers={"retry-after": "500"})).model)
    result = shell.stream(agent, "Go", lambda run, e: isinstance(e, Retrying) and run.cancel())
    assert (result.outcome, shell.seen(Retrying)[0].seconds) == ("cancelled", 500)


@pytest.mark.parametrize("error", [KeyError("pear"), SystemExit("pear"), TimeoutError("pear")])
@pytest.mark.parametrize("timeout", [None, 60])
def test_the_model_gets_an_exceptions_message_and_the_host_its_traceback(survive, error, timeout):
    def plain_one():
        raise error

    async def async_one():
        raise error

    tools = [tool(each, timeout=timeout) for each in (plain_one, async_one)]
    result = survive([call("plain_one"), call("async_one")], "Sorry.", tools=tools)
    assert statuses(result) == ["failure"] * 2
    assert told(result) == [f"{type(error).__name__}: {error}"] * 2
    assert all("raise error" in record.output.traceback for record in result.calls)
    assert b"Traceback" not in survive.server.requests[1].body


def test_stop_iteration_from_a_tool_is_a_failure_too(survive):
    def first():
        return next(iter([]))

    assert statuses(survive(call("first"), "Sorry.", tools=[first])) == ["failure"]


def test_a_timeout_interrupts_a_call_even_to_a_blocking_function(survive):
    release, seen, checked = threading.Event(), [], threading.Event()

    @tool(timeout=0.2)
    def stuck(ctx: ToolContext):
        wait(release)
        seen.append(ctx.cancelled)
        checked.set()

    @tool(timeout=0.01)
    async def asleep():
        await anyio.sleep_forever()

    result = survive([call("stuck"), call("asleep"), ADD], "Hm.", tools=[stuck, asleep, add])
    assert statuses(result) == ["interrupted", "interrupted", "success"]
    assert "timed out after 0.2 s" in told(result)[0]
    release.set()
    wait(checked)
    assert seen == [True]


def test_a_timeout_comes_on_time():
    @tool(timeout=30)
    async def nap(seconds: int):
        await trio.sleep(seconds)

    model = ScriptedModel([[call("nap", "a", seconds=29), call("nap", "b", seconds=31)], "Hm."])
    result, seconds = on_mock_clock(Agent(model, [nap]))
    assert (statuses(result), seconds) == (["success", "interrupted"], 30)


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ("half \ud83d", "half \ufffd"),
        (
            {"n": float("nan"), "d": date(2020, 1, 2), "s": {1}},
            '{"n":"NaN","d":"2020-01-02","s":[1]}',
        ),
        (1j, "1j"),
    ],
    ids=["surrogate", "not JSON", "object"],
)
def test_any_return_value_is_made_sendable(survive, value, sent):
    result = survive(call("odd"), "Odd.", tools=[tool(lambda: value, name="odd")])
    assert statuses(result) == ["success"]
    assert survive.server.requests[1].json["messages"][-1]["content"] == sent


@pytest.mark.parametrize("cap", [{}, {"max_result_chars": 500}])
def test_the_model_sees_a_huge_results_ends_and_the_host_all_of_it(survive, cap):
    huge = "HEAD" + "x" * 1_000_000 + "TAIL"
    result = survive(call("dump"), "Big.", tools=[tool(lambda: huge, name="dump")], **cap)
    sent = survive.server.requests[1].json["messages"][-1]["content"]
    assert sent.startswith("HEAD") and sent.endswith("TAIL") and "characters" in sent
    assert abs(len(sent) - cap.get("max_result_chars", 100_000)) < 200
    assert result.calls[0].output.value == huge
