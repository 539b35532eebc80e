"""What a durable turn costs, early and late in a run: `Agent` on `SqliteStore`, 1 KB results.

Two runs take turns for the 100 turns up to each one's mark, so that the machine's noise falls on
both alike. Bytes written are those passed to the system (Linux only), so they include SQLite's log.
"""

import asyncio
import base64
import random
import statistics
import tempfile
import time
from pathlib import Path

from lash_py import Agent, SqliteStore, ToolCall
from lash_py.testing import ScriptedModel

MARKS, WINDOW = (200, 2_000), 100


def counters() -> tuple[float, float, float]:
    io = Path("/proc/self/io")
    written = int(io.read_text().split()[3]) if io.exists() else float("nan")
    return written, time.process_time(), time.perf_counter()


async def measure(mark: int, baton: asyncio.Lock, ready: asyncio.Barrier) -> str:
    noise, costs, turn, began = random.Random(0).randbytes, [], 0, counters()

    async def read() -> str:
        """Return 1 KB that barely compresses, once the other run has had its turn."""
        nonlocal turn, began
        turn += 1
        if turn > mark - WINDOW:
            costs.append([now - then for now, then in zip(counters(), began, strict=True)])
            baton.release()
        if turn in (mark - WINDOW, mark):
            await ready.wait()
        if mark - WINDOW <= turn < mark:
            await baton.acquire()
            began = counters()
        return base64.b85encode(noise(820)).decode()

    script = [*(ToolCall(f"call_{n}", "read", "{}") for n in range(mark)), "Done."]
    with tempfile.TemporaryDirectory() as folder, SqliteStore(Path(folder, "store.db")) as store:
        await Agent(ScriptedModel(script), [read], store=store, max_turns=mark + 1).run("Go.")
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
    written, cpu, clock = zip(*costs, strict=True)
    return (
        f"| {mark:,} | {statistics.mean(written) / 1e3:.1f} KB "
        f"| {statistics.median(cpu) * 1e3:.1f} ms | {statistics.median(clock) * 1e3:.1f} ms "
        f"| {size / 1e6:.2f} MB |"
    )


async def main() -> None:
    baton, ready = asyncio.Lock(), asyncio.Barrier(len(MARKS))
    rows = await asyncio.gather(*(measure(mark, baton, ready) for mark in MARKS))
    print("| Turn | Written a turn | CPU a turn | Time a turn | On disk |", *rows, sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
