"""A run with parallel calls and an approval, and what must hold of it however it is disturbed."""

import json
import os
import sys
from collections import Counter
from contextlib import ExitStack

import anyio
import pytest

import lash_py
from lash_py import Agent, Conflict, ToolCall, ToolContext, check_history, tool
from lash_py.testing import ScriptedModel
from tests.stores.shared import spawn

every_shell = pytest.mark.parametrize("shell", ["blocking", "trio", "asyncio"])
TURNS = [
    {"a": "write", "b": "read", "c": "pay", "d": "write", "e": "pay"},
    {"f": "read", "g": "write"},
]
CALLS = {id: name for turn in TURNS for id, name in turn.items()}
APPROVED = {"c": "approve", "e": "approve"}


def script(request):
    turn = sum(message.role == "assistant" for message in request.messages)
    return [ToolCall(id, name, "{}") for id, name in TURNS[turn].items()] if turn < 2 else "Done."


def work(context: ToolContext) -> str:
    """Return something that no other start of the call would."""
    value = os.urandom(8).hex()
    context.deps(context.key, value)
    return value


TOOLS = [
    tool(work, name="write"),
    tool(work, name="read", idempotent=True),
    tool(work, name="pay", approval=True),
]


def agent_on(store, tools=TOOLS, script=script, **options):
    return Agent(ScriptedModel(script), tools, store=store, **options)


class World:
    """The tools' `deps`: a file with a line for each start of a call, in any process."""

    def __init__(self, path):
        self.path = path
        open(path, "a").close()

    def __call__(self, key, value):
        with open(self.path, "a") as file:
            file.write(f"{key} {value}\n")

    def starts(self):
        """Return `(run id, call id, value)` for each."""
        with open(self.path) as file:
            return [tuple(line.replace("/", " ").split()) for line in file]

    def counts(self):
        return Counter(call for _, call, _ in self.starts())


def do(shell, agent, verb, *args, **options):
    if shell == "blocking":
        return getattr(agent, f"{verb}_sync")(*args, **options)
    return anyio.run(lambda: getattr(agent, verb)(*args, **options), backend=shell)


def carry_on(shell, store, conversation, world):
    """Take the conversation to its end from wherever it is, as a restarted host would."""
    agent = agent_on(store)
    if store.load(conversation).version:
        result = do(shell, agent, "resume", conversation, recover=True, deps=world)
    else:
        result = do(shell, agent, "run", "Go.", conversation=conversation, deps=world)
    while result.outcome == "paused":
        decisions = {result.pending[-1].call.id: "approve"}
        result = do(shell, agent, "resume", conversation, decisions=decisions, deps=world)
    return result


def check(result, world, committed):
    """`committed` is what the store held after the crash."""
    assert (result.outcome, result.text) == ("answered", "Done.")
    check_history(result.history)
    assert [record.call.id for record in result.calls] == list(CALLS)
    assert tuple(result.history[: len(committed.messages)]) == tuple(committed.messages)
    saved = json.dumps([lash_py.to_json(committed.messages), committed.state])
    starts = world.starts()
    assert len({run for run, _, _ in starts}) == 1, "a key changed"
    for record in result.calls:
        values = [value for _, call, value in starts if call == record.call.id]
        kept = [value for value in values if value in saved]
        if kept:
            assert values == kept == [record.output.value], "a committed result was not final"
        if record.call.name == "read":
            assert record.status == "success"
        else:
            assert len(values) <= 1, "a call that is not idempotent ran twice"
        assert record.status == "interrupted" or record.output.value in values


def resumer(kind, target):
    """In a process of its own: resume each conversation named on standard input."""
    with getattr(lash_py, kind)(target) as store:
        agent = agent_on(store)
        print(flush=True)
        for line in sys.stdin:
            conversation, path, decisions = json.loads(line)
            try:
                outcome = agent.resume_sync(conversation, decisions=decisions, deps=World(path))
                print(outcome.outcome, flush=True)
            except Conflict:
                print("conflict", flush=True)


class Resumers(ExitStack):
    """Other processes on one store."""

    def __init__(self, count, kind, target):
        super().__init__()
        root = os.path.abspath(os.path.join(__file__, "../../.."))
        code = f"import sys; sys.path.insert(0, {root!r}); import {__name__} as d"
        code += "; d.resumer(*sys.argv[1:])"
        self.all = [self.enter_context(spawn(code, kind.__name__, target)) for _ in range(count)]
        for process in self.all:
            process.stdout.readline()

    def resume(self, conversation, world, decisions):
        """Have all resume at once, and return what became of each."""
        line = json.dumps([conversation, str(world.path), decisions])
        for process in self.all:
            print(line, file=process.stdin, flush=True)
        return [process.stdout.readline().strip() for process in self.all]


def race_to_resume(kind, target, folder):
    with kind(target) as store, Resumers(8, kind, target) as racers:
        agent, outcomes = agent_on(store), []
        for name in map(str, range(5)):
            world = World(folder / name)
            assert agent.run_sync("Go.", conversation=name, deps=world).outcome == "paused"
            outcomes += (ends := racers.resume(name, world, APPROVED))
            assert "answered" in ends
            assert world.counts() == dict.fromkeys(CALLS, 1)
            result = agent.resume_sync(name)
            assert {record.status for record in result.calls} == {"success"}
            check(result, world, store.load(name))
    assert set(outcomes) == {"answered", "conflict"}
