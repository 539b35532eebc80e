"""`Agent(store=...)`: resuming, racing, failing commits, and what it all costs."""

import base64
import itertools
import random
import threading

import anyio
import pytest

from lash_py import (
    Conflict,
    SqliteStore,
    ToolCall,
    ToolSpec,
    check_history,
)
from tests.stores.durable import (
    APPROVED,
    CALLS,
    Resumers,
    World,
    agent_on,
    carry_on,
    check,
    do,
    every_shell,
    race_to_resume,
)


@pytest.fixture
def store(tmp_path):
    with SqliteStore(tmp_path / "store.db") as store:
        yield store


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")


class Hooked:
    """A store that calls `before(method, *args)` first."""

    def __init__(self, store, before):
        self._store, self._before = store, before

    def load(self, *args):
        self._before("load", *args)
        return self._store.load(*args)

    def commit(self, *args):
        self._before("commit", *args)
        return self._store.commit(*args)


def statuses(result):
    return {record.call.id: record.status for record in result.calls}


def test_eight_processes_race_to_resume_and_each_call_runs_once(tmp_path):
    race_to_resume(SqliteStore, tmp_path / "store.db", tmp_path)


def test_another_process_resumes_with_decisions_in_any_order(store, tmp_path):
    decisions = [("c", "approve"), ("e", ["reject", "Too dear."])]
    orders = [[[one] for one in order] for order in itertools.permutations(decisions)]
    orders += [[order] for order in itertools.permutations(decisions)]
    orders += [[decisions[:1], [("c", "reject")], [], decisions]]  # Late and repeated ones too.
    with Resumers(1, SqliteStore, tmp_path / "store.db") as other:
        for number, steps in enumerate(orders):
            name, world = str(number), World(tmp_path / str(number))
            paused = agent_on(store).run_sync("Go.", conversation=name, deps=world)
            assert [effect.call.id for effect in paused.pending] == ["c", "e"]
            ends = [end for step in steps for end in other.resume(name, world, dict(step))]
            assert ends == ["paused"] * (len(steps) - 1) + ["answered"]
            result = agent_on(store).resume_sync(name)
            assert statuses(result) == dict.fromkeys(CALLS, "success") | {"e": "denied"}
            assert "Too dear." in result.calls[4].output.value
            assert world.counts() == dict.fromkeys("abcdfg", 1)


@every_shell
def test_a_new_prompt_closes_a_paused_run_and_keeps_its_results(shell, store, world):
    paused = do(shell, agent_on(store), "run", "Go.", conversation="c", deps=world)
    agent = agent_on(store, script=["Fine."])
    result = do(shell, agent, "run", "Never mind.", conversation="c", deps=world)
    check_history(sent := agent.model.requests[0].messages)
    results = {p.call_id: p for message in sent if message.role == "tool" for p in message.parts}
    assert [results[id].status for id in "ce"] == ["not_run"] * 2
    assert [results[id].record for id in "abd"] == list(paused.calls)
    assert (sent[-1].text, result.text, result.calls) == ("Never mind.", "Fine.", ())
    assert tuple(store.load("c").messages) == tuple(result.history)
    assert do(shell, agent, "resume", "c", decisions=APPROVED, deps=world) == result
    assert world.counts() == dict.fromkeys("abd", 1)


@every_shell
@pytest.mark.parametrize("failing", range(4))
def test_a_failing_commit_starts_nothing_more_and_can_be_made_later(shell, failing, store, world):
    def fail(method, conversation, version=None, *rest):
        if version == failing:
            raise OSError("No space left on device")

    # One at a time, so that each commit lets one thing start: the model, then a, then b.
    agent = agent_on(Hooked(store, fail), max_concurrency=1)
    with pytest.raises(OSError, match="No space left") as caught:
        do(shell, agent, "run", "Go.", conversation="c", deps=world)
    started = ["model"] * len(agent.model.requests) + list(world.counts())
    assert started == ["model", "a", "b"][:failing]
    assert store.load("c").version == failing

    store.commit(*caught.value.unsaved)
    committed, before = store.load("c"), world.starts()
    result = carry_on(shell, store, "c", world)
    check(result, world, committed)
    values = {record.output.value for record in result.calls}
    assert {value for _, _, value in before} <= values


@every_shell
def test_work_in_flight_is_refused_until_recovered(shell, store, world):
    def fail(method, conversation, version=None, *rest):
        if version == 2:
            raise OSError("gone")

    with pytest.raises(OSError, match="gone"):
        do(shell, agent_on(Hooked(store, fail)), "run", "Go.", conversation="c", deps=world)
    with pytest.raises(Conflict, match="recover=True"):
        do(shell, agent_on(store), "resume", "c", deps=world)
    with pytest.raises(Conflict, match="recover=True"):
        do(shell, agent_on(store), "run", "Again.", conversation="c", deps=world)
    assert store.load("c").version == 2
    agent = agent_on(store)
    do(shell, agent, "resume", "c", recover=True, decisions=APPROVED, deps=world)
    told = [p for m in agent.model.requests[0].messages if m.role == "tool" for p in m.parts]
    assert [p.call_id for p in told if p.status == "interrupted"] == ["a", "d"]


@every_shell
def test_a_result_from_elsewhere_is_durable_before_the_others_come(shell, store):
    script = [[ToolCall("x", "ask", "{}"), ToolCall("y", "ask", "{}")], "Done."]
    agent = agent_on(store, [ToolSpec("ask")], script)
    do(shell, agent, "run", "Go.", conversation="c")
    assert do(shell, agent, "resume", "c", results={"y": 2}).outcome == "paused"
    result = do(shell, agent, "resume", "c", results={"x": 1}, recover=True)
    assert [record.output.value for record in result.calls] == [1, 2]


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_the_store_never_blocks_the_event_loop(backend, store, world):
    """Each use of the store waits for the loop to answer, which it could not if it were blocked."""
    uses = []

    async def main():
        async with anyio.from_thread.BlockingPortal() as portal:

            def ask_the_loop(method, *args):
                uses.append((method, portal.call(threading.get_ident) != threading.get_ident()))

            agent = agent_on(Hooked(store, ask_the_loop))
            await agent.run("Go.", conversation="c", deps=world)
            return await agent.resume("c", decisions=APPROVED, deps=world)

    assert anyio.run(main, backend=backend).text == "Done."
    assert set(uses) == {("load", True), ("commit", True)}


def test_200_turns_with_1_kb_results_take_under_1_mb(tmp_path):
    noise, sizes = random.Random(0).randbytes, []

    def read() -> str:
        sizes.append(sum(file.stat().st_size for file in tmp_path.iterdir()))
        return base64.b85encode(noise(820)).decode()

    script = [*(ToolCall(f"call_{n}", "read", "{}") for n in range(200)), "Done."]
    with SqliteStore(tmp_path / "store.db") as store:
        result = agent_on(store, [read], script, max_turns=201).run_sync("Go.", conversation="c")
        assert tuple(store.load("c").messages) == tuple(result.history)
        read()
    assert [len(record.output.value) for record in result.calls] == [1025] * 200
    assert 200 * 820 < max(sizes) < 1_000_000
