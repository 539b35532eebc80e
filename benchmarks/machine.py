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


def microseconds_per_turn(turns: int, last: int = 100) -> float:
    """Time the last turns of a run. Building the replies is the codec's work, and is left out."""
    replies = [ModelReply([ToolCall(f"c{n}", "add", '{"a":1,"b":2}')]) for n in range(turns)]
    machine = Machine(Config(StandardDriver(), [ADD], max_turns=turns + 1))
    effect, output = machine.handle(Start("Go."))[-1], ToolOutput(3)
    for number, reply in enumerate(replies):
        if number == turns - last:
            start = time.process_time()
        effect = machine.handle(ModelReplied(effect.id, reply))[-1]
        effect = machine.handle(ToolReturned(effect.id, output))[-1]
    return (time.process_time() - start) / last * 1e6


if __name__ == "__main__":
    for turns in (100, 10_000):
        best = min(microseconds_per_turn(turns) for _ in range(5))
        print(f"{best:6.1f} µs a turn at {turns:,} turns")
