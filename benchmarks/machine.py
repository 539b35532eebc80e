"""The machine alone: CPU for a turn with one call, early and late in a long run."""

import time

from lash_drivers import StandardDriver
from lash_py import (
    Config,
    Machine,
    ModelReplied,
    ModelReply,
    Start,
    ToolCall,
    ToolOutput,
    ToolReturned,
    ToolSpec,
)

NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
ADD = ToolSpec("add", "Add.", {"type": "object", "properties": NUMBERS, "required": ["a", "b"]})


def microseconds_per_turn(turns: int) -> list[float]:
    """Time each hundred turns of a run. Building replies is a codec's work, and is left out."""
    replies = [ModelReply([ToolCall(f"c{n}", "add", '{"a":1,"b":2}')]) for n in range(turns)]
    machine = Machine(Config(StandardDriver(), [ADD], max_turns=turns + 1))
    effect, output = machine.handle(Start("Go."))[-1], ToolOutput(3)
    times = []
    for first in range(0, turns, 100):
        start = time.process_time()
        for reply in replies[first : first + 100]:
            effect = machine.handle(ModelReplied(effect.id, reply))[-1]
            effect = machine.handle(ToolReturned(effect.id, output))[-1]
        times.append((time.process_time() - start) / 100 * 1e6)
    return times


if __name__ == "__main__":
    early, late = [], []
    for _ in range(5):
        early += [microseconds_per_turn(100)[0] for _ in range(10)]
        late += microseconds_per_turn(10_000)[-10:]
    print(f"{min(early):.0f} µs a turn at 100 turns, {min(late):.0f} at 10,000; best of 50 each")
