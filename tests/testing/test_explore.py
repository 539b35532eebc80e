from math import factorial

import pytest

from lash_drivers import StandardDriver
from lash_py import (
    Config,
    Machine,
    ModelReply,
    Steer,
    ToolCall,
    ToolReturned,
    ToolSpec,
)
from lash_py.testing import explore
from tests.testing.drivers import Plain

TOOLS = [ToolSpec("work"), ToolSpec("peek", eager=True), ToolSpec("erase", approval=True)]
CONFIG = Config(StandardDriver(), TOOLS)
CALM = {"failures": 0, "steers": 0, "cancels": 0, "crashes": 0}


def calling(*names):
    return [ModelReply([ToolCall(f"c{n}", name) for n, name in enumerate(names)])]


def test_every_order_is_counted_and_equal_states_are_merged():
    found = explore(CONFIG, calling(*["work"] * 4), **CALM)
    assert found.orders == 2 * factorial(4) * 2  # Each of the two replies is streamed or not.
    # Idle; a stream of 0 to 4 calls; the unfinished subsets of 4 calls; 0 or 1 delta; done.
    assert found.states == 1 + 5 + 15 + 2 + 1
    assert found.transitions == 1 + 6 + 32 + 3
    assert found.outcomes == {"answered": 1}


@pytest.mark.parametrize("mishap", CALM)
def test_three_calls_with_each_mishap(mishap):
    replies = calling("peek", "erase", "work")
    found = explore(CONFIG, replies, **CALM | {mishap: 1})
    assert found.states > explore(CONFIG, replies, **CALM).states
    assert set(found.outcomes) == {"answered", "cancelled" if mishap == "cancels" else "answered"}


def test_an_eager_call_with_a_cut_a_crash_and_a_cancel():
    assert set(explore(CONFIG, calling("peek"), steers=0).outcomes) == {"answered", "cancelled"}


def test_a_bug_in_one_order_is_found_and_can_be_pasted():
    class Fragile(Plain):
        def on_results(self, ctx, results):
            assert [result.status for result in results] != ["interrupted", "denied", "success"]
            return super().on_results(ctx, results)

    with pytest.raises(AssertionError, match=r"^Law 6 .*driver_error") as caught:
        explore(Config(Fragile(), TOOLS), calling("work", "erase", "work"), **CALM | {"crashes": 1})
    with pytest.raises(AssertionError, match="driver_error"):
        exec(str(caught.value).partition("\n\n")[2], {"driver": Fragile()})


def test_merging_does_not_hide_a_machine_that_forgets(monkeypatch):
    handle = Machine.handle

    def deaf_while_tools_run(self, input):
        working = any(hasattr(effect, "call") for effect in self.pending)
        return [] if working and isinstance(input, Steer) else handle(self, input)

    monkeypatch.setattr(Machine, "handle", deaf_while_tools_run)
    with pytest.raises(AssertionError, match=r"^Law 4 "):
        explore(CONFIG, calling("work"), **CALM | {"steers": 1})


def test_a_run_that_only_a_cancel_could_end_is_found(monkeypatch):
    handle = Machine.handle

    def stuck(self, input):
        return [] if isinstance(input, ToolReturned) else handle(self, input)

    monkeypatch.setattr(Machine, "handle", stuck)
    with pytest.raises(AssertionError, match=r"^Law 6 "):
        explore(CONFIG, calling("work"), **CALM | {"cancels": 1})
