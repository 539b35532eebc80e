"""Calls that start while the reply still streams."""

import pytest
from attrs import evolve

from lash_drivers import StandardDriver
from lash_py import (
    Abort,
    ArgumentsDelta,
    Cancel,
    Message,
    Reasoning,
    ReasoningDelta,
    Recover,
    Replay,
    RunTool,
    Text,
    TextDelta,
    ToolSpec,
    Usage,
    Wait,
    Withdrawn,
)
from tests.support.bench import TOOLS, Bench, batch, call

PEEK = call("p", "peek")
SIGNED = Replay("issuer", {"signature": "s"})


def test_an_eager_call_starts_from_the_stream_once_and_is_joined():
    run = Bench().stream(call("a"), PEEK)
    assert run.running == ["p"]
    assert run.stream(PEEK).out == []
    assert run.reply(call("a"), PEEK, call("b")).running == ["a", "p", "b"]
    run.give("b").give("p").give("a")
    assert list(run.results) == ["a", "p", "b"]
    assert run.stages("p") == ["announced", "started", "finished"]


def test_calls_start_eagerly_without_batch_too():
    assert Bench(StandardDriver(batch=False)).stream(PEEK).running == ["p"]


def test_an_eager_result_may_arrive_before_the_reply():
    run = Bench().stream(PEEK).give("p", 1)
    assert run.effects == []
    assert run.reply(PEEK).request.messages[-1].parts[0].text == "1"
    assert len(run.of(RunTool)) == 1


@pytest.mark.parametrize(
    ("config", "deltas", "running"),
    [
        ({}, [call("a"), call("n", "nope")], []),
        ({}, [call("p", "peek", '{"n": "x"}')], []),
        ({}, [call("p"), PEEK], []),
        ({"tools": [ToolSpec("peek", eager=True, approval=True)]}, [PEEK], []),
        ({"call_budget": 1}, [PEEK, call("q", "peek")], ["p"]),
        ({"max_concurrency": 1}, [call("a"), PEEK], []),
        ({"max_concurrency": 1}, [PEEK, call("q", "peek")], ["p"]),
        ({"max_concurrency": 2}, [call("a"), *(call(id, "peek") for id in "pqs")], ["p", "q"]),
        ({}, [call("", "peek"), call("", "peek", '{"n":1}')], ["call_1_0", "call_1_1"]),
    ],
)
def test_only_a_call_that_could_run_at_once_starts_early(config, deltas, running):
    run = Bench(**config).stream(*deltas)
    assert run.running == running
    assert [event.call.id for event in run.log[3:]] == [id for id in running for _ in range(3)]
    assert len(run.reply(*deltas).feed(Cancel()).results) == len(deltas)


def test_in_order_the_next_eager_call_starts_once_the_last_has_returned():
    run = Bench(max_concurrency=1).stream(PEEK).give("p").stream(call("q", "peek"))
    assert run.running == ["q"]


@pytest.mark.parametrize(
    ("streamed", "final", "ids"),
    [
        (PEEK, [call("p"), PEEK], ["call_1_0", "p"]),
        (PEEK, [call("p", "peek", '{"n":2}'), PEEK], ["call_1_0", "p"]),
        (PEEK, [PEEK, PEEK], ["p", "call_1_0"]),
        (PEEK, [call("q", "peek"), call("p", "peek", "{ }")], ["q", "p"]),
        (PEEK, [call("z", "peek")], ["p"]),
        (PEEK, [call("p")], ["call_1_0", "p"]),
        (PEEK, [], ["p"]),
        (call("", "peek"), [call(""), call("", "peek")], ["call_1_1", "call_1_0"]),
    ],
)
def test_what_ran_is_what_is_recorded_whatever_the_final_reply_says(streamed, final, ids):
    run = Bench().stream(streamed)
    started = run.open(RunTool).call
    assert run.reply("Hm.", *final).running == ids
    assert started in run.history[-1].calls
    assert len(run.of(RunTool)) == len(ids)


def test_the_final_reply_supplies_the_replay_data_of_each_started_call():
    calls = [PEEK, call("q", "peek")]
    signed = [evolve(each, replay=SIGNED) for each in calls]
    assert Bench().stream(*calls).reply(*signed).history[-1].parts == tuple(signed)


@pytest.mark.parametrize(
    "broken", [Bench.fail, lambda run: run.reply("x", stop="malformed", usage=Usage(1))]
)
def test_a_broken_stream_is_kept_up_to_the_last_started_call_and_not_retried(broken):
    thought = Reasoning("hm", replay=SIGNED)
    run = Bench().stream(ReasoningDelta("h"), TextDelta("Let "), TextDelta("me."), thought)
    run.stream(ArgumentsDelta("{"), call("a"), TextDelta("An"), Text("And."), Text("So."))
    run.stream(ReasoningDelta("x"), call("a"), PEEK, TextDelta("Lost"), call("lost"))
    kept = (thought, Text("Let me."), call("a"), Text("And."), Text("So."), Reasoning("x"), PEEK)
    assert broken(run).of(Withdrawn) == [Withdrawn(kept)]
    assert run.history[-1] == Message("assistant", kept)
    assert (run.running, run.of(Wait)) == (["a", "p"], [])


def test_nothing_is_withdrawn_where_all_that_was_shown_is_kept():
    assert not Bench().stream(TextDelta("Hm."), PEEK).fail().of(Withdrawn)


@pytest.mark.parametrize("idempotent", [False, True])
def test_recovery_keeps_the_reply_and_restarts_only_what_is_idempotent(idempotent):
    run = Bench(tools=[TOOLS[0], evolve(TOOLS[3], idempotent=idempotent)]).stream(call("a"), PEEK)
    first = run.open(RunTool)
    run.feed(Recover())
    assert run.running == ["a", "p"][: 1 + idempotent]
    assert (first in run.effects) == idempotent
    assert (
        run.give("a").statuses == [("a", "success"), ("p", "interrupted")][: 2 * (not idempotent)]
    )


@pytest.mark.parametrize("stop", ["length", "blocked"])
def test_after_length_or_blocked_a_running_call_is_interrupted(stop):
    calls = [call("a"), PEEK, call("q", "peek")]
    run = Bench().stream(*calls).give("q").reply(*calls, stop=stop)
    assert run.statuses == [("a", "not_run"), ("p", "interrupted"), ("q", "success")]
    assert run.effects[:-1] == [Abort("r/tool/1")]


def test_cancel_keeps_the_started_calls_and_starts_no_more():
    run = Bench().stream(batch("b", "add"), PEEK, call("q", "peek"), call("lost")).give("p")
    run.feed(Cancel())
    assert run.effects[:-1] == [Abort("r/model/1"), Abort("r/tool/2")]
    assert run.statuses == [("b", "not_run"), ("p", "success"), ("q", "interrupted")]
    assert run.stages("b") == ["announced", "finished"]
    assert run.history[1].stamp == Bench().reply("Hi.").history[1].stamp
