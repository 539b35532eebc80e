"""A driver cannot misreport a call, and reasoning is not replayed over a changed prefix."""

import pytest
from attrs import evolve

from lash_py import Advised, AppendEvents, Consult, Message, StartTools
from tests.core.test_machine_misuse import ANSWER, Driver, answers, appended
from tests.core.test_machine_models import THOUGHT, advised, replayed
from tests.support.bench import Bench, call


@pytest.mark.parametrize("change", [{"name": "get"}, {"arguments": '{"n": 1}'}])
def test_a_driver_cannot_start_another_call_than_it_wrote(change):
    driver = Driver(on_reply=lambda c, r: [appended(r), StartTools([evolve(*r.calls, **change)])])
    run = Bench(driver).reply(call("a"))
    assert "another call than the history has" in run.result.error.message
    assert run.statuses == [("a", "not_run")]


def test_a_driver_can_fail_a_success_but_not_pass_a_failure():
    run = Bench(Driver(on_results=lambda c, r: [answers("a"), ANSWER])).reply(call("a", "nope"))
    assert "message 2: call 'a' was no success" in run.result.error.message
    assert run.statuses == [("a", "failure")]

    def strict(ctx, results):
        return [AppendEvents([Message("tool", evolve(*results, status="failure"))]), ANSWER]

    run = Bench(Driver(on_results=strict)).reply(call("a")).give("a")
    assert (run.result.outcome, run.statuses) == ("answered", [("a", "failure")])


FOREIGN = [Message("user", "a"), Message("assistant", [THOUGHT, "b"])]


@pytest.mark.parametrize(
    ("overrides", "count"), [({"system": "New."}, 0), ({"tools": []}, 0), ({"system": ""}, 1)]
)
def test_reasoning_from_elsewhere_does_not_outlast_an_override(overrides, count):
    run = Bench(history=FOREIGN, consult=["before_turn"])
    assert replayed(run.answer(Consult, Advised, overrides=overrides).request) == [count]


def test_reasoning_before_a_summary_of_later_messages_is_not_replayed():
    assert replayed(advised(FOREIGN, ("S", (2, 2))).request) == [0]
