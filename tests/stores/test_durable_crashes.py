"""Runs that crash: at every commit, and for real."""

import itertools
import os
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from lash_py import SqliteStore
from tests.stores.durable import World, carry_on, check, every_shell


class Crashing:
    """A store that is gone for good from just before, or just after, one commit."""

    def __init__(self, store, number, after):
        self.load, self._store, self._left, self._after = store.load, store, number, after
        self._turnstile, self._open = threading.Condition(), False

    def commit(self, *args):
        with self._turnstile:
            self._left, self._open = self._left - 1, True
            self._turnstile.notify_all()
            if self._left >= 0 or (self._left == -1 and self._after):
                version = self._store.commit(*args)
            if self._left < 0:
                raise OSError("crashed")
            return version

    def one_result_a_commit(self, world):
        """Results that arrive together may share a commit, which would hide a place to crash."""

        def deps(*start):
            world(*start)
            with self._turnstile:
                self._turnstile.wait_for(lambda: self._open or self._left < 0)
                self._open = False

        return deps


@every_shell
@pytest.mark.parametrize("after", [False, True])
def test_a_crash_at_any_commit_loses_nothing_and_repeats_nothing(shell, after, tmp_path):
    interrupted = set()
    for number in itertools.count():
        world = World(tmp_path / str(number))
        with SqliteStore(":memory:") as store:
            crashing = Crashing(store, number, after)
            try:
                carry_on(shell, crashing, "c", crashing.one_result_a_commit(world))
                break
            except OSError:
                committed = store.load("c")
            assert committed.version == number + after
            result = carry_on(shell, store, "c", world)
        check(result, world, committed)
        interrupted |= {record.call.id for record in result.calls if record.status != "success"}
    assert number == 13  # The start, three replies, two decisions and seven results.
    assert interrupted == set("acdeg")


def kill_100_times(folder):
    """Fork from this process, which has everything loaded and no threads."""
    rng, seen = random.Random(7), set()
    with SqliteStore(folder / "store.db") as store:
        for shell in ("blocking", "asyncio"):
            carry_on(shell, store, shell, World(folder / shell))
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join()
        for name in map(str, range(100)):
            world, shell = World(folder / name), rng.choice(["blocking", "asyncio"])
            kill_once(store, name, world, shell, rng.randrange(1, 28), rng.randrange(30_000))
            committed = store.load(name)
            result = carry_on("blocking", store, name, world)
            check(result, world, committed)
            seen.add((committed.version, *(record.status for record in result.calls)))
    assert len(seen) >= 10, "the kills did not spread over the run"


def kill_once(store, name, world, shell, signs, spin):
    """Kill a run a little after it has given that many signs of progress."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            carry_on(shell, Telling(store, writer, signs), name, world)
        finally:
            os._exit(1)
    os.close(writer)
    try:
        assert os.read(reader, 1), "the run failed by itself"
        for _ in range(spin):
            pass
    finally:
        os.kill(pid, signal.SIGKILL)
        os.close(reader)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL


class Telling:
    """Counts a sign before and after each commit, and tells the killer at the one it waits for.

    It then allows one more commit, so that a killer who is kept waiting still finds the run there.
    """

    def __init__(self, store, pipe, signs):
        self.load, self._store, self._pipe, self._left = store.load, store, pipe, signs

    def commit(self, *args):
        self._sign()
        version = self._store.commit(*args)
        self._sign(last=args[-1]["phase"]["$type"] == "Finished")
        return version

    def _sign(self, last=False):
        self._left -= 1
        if self._left == 0 or last:
            os.write(self._pipe, b"!")
        if self._left <= -3 or last:
            threading.Event().wait(120)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_a_process_killed_at_100_random_moments_always_resumes(tmp_path):
    command = [sys.executable, "-m", "tests.stores.test_durable_crashes", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


if __name__ == "__main__":
    kill_100_times(Path(sys.argv[1]))
