"""Scenarios that run on each kind of store."""

import base64
import random
import subprocess
import sys
from contextlib import ExitStack

from lash_py import CallRecord, Message, ToolCall, ToolOutput, ToolResult

RACER = """
import sys, lash_py
kind = getattr(lash_py, sys.argv[1])
print(flush=True)
for target in sys.stdin:
    with kind(target.strip()) as store:
        wins = []
        for version in range(10):
            try:
                message = lash_py.Message("user", f"{version} {sys.argv[2]}")
                store.commit("c", version, [message], {})
                wins.append(message.text)
            except lash_py.Conflict:
                pass
    print(",".join(wins), flush=True)
"""
WRITER = """
import sys, lash_py
store = getattr(lash_py, sys.argv[1])(sys.argv[2])
version = store.load("c").version
while True:
    said = [lash_py.Message("user", str(version))] * 2
    version = store.commit("c", version, said, {"version": version + 1})
    print(version, flush=True)
"""


def spawn(code, *args):
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def race(kind, targets):
    """Eight processes open each empty database at once, and all try to write each version."""
    with ExitStack() as stack:
        racers = [stack.enter_context(spawn(RACER, kind.__name__, n)) for n in range(8)]
        for racer in racers:
            racer.stdout.readline()
        for target in targets:
            for racer in racers:
                print(target, file=racer.stdin, flush=True)
            lines = [racer.stdout.readline() for racer in racers]
            assert all(lines), "a process failed"
            wins = sorted(win for line in lines for win in line.strip().split(",") if win)
            with kind(target) as store:
                assert [message.text for message in store.load("c").messages] == wins
            assert len(wins) == 10


def kill_while_writing(kind, target):
    for commits in (1, 7, 40):
        with spawn(WRITER, kind.__name__, target) as writer:
            seen = [writer.stdout.readline() for _ in range(commits)]
            writer.kill()
            acknowledged = int([*seen, *writer.stdout.read().split()][-1])
        with kind(target) as store:
            version, messages, state = store.load("c")
        assert version - acknowledged in (0, 1)
        assert [int(message.text) for message in messages] == sorted([*range(version)] * 2)
        assert state == {"version": version}


def write_turns(store, turns):
    """Commit as a shell does, with results of 1 KB that do not compress."""
    noise = random.Random(0).randbytes
    version = store.load("c").version
    for turn in range(turns):
        call = ToolCall(f"call_{turn}", "read", {"page": turn})
        output = ToolOutput(base64.b85encode(noise(820)).decode())
        record = CallRecord(call, output, duration=0.25)
        result = ToolResult(call.id, call.name, "success", output.content, record=record)
        for message in (Message("assistant", call), Message("tool", result)):
            version = store.commit("c", version, [message], {"state": noise(250).hex()})
