"""Check every order of inputs for the standard driver: python benchmarks/explore.py [TURNS].

Each of TURNS turns has three calls, one eager and one that needs approval; then the model answers.
A run may also meet one cut stream, one steer, one cancel and one crash, each at any point.
"""

import sys
import time

from lash_drivers import StandardDriver
from lash_py import Config, ModelReply, ToolCall, ToolSpec
from lash_py.testing import explore

TOOLS = [
    ToolSpec("peek", eager=True),
    ToolSpec("erase", approval=True),
    ToolSpec("fetch", idempotent=True),
]


def main(turns: int = 1) -> None:
    replies = [
        ModelReply(["On it, one moment.", *(ToolCall(f"{t.name}{n}", t.name) for t in TOOLS)])
        for n in range(turns)
    ]
    began = time.process_time()
    found = explore(Config(StandardDriver(), TOOLS), [*replies, ModelReply("All is done.")])
    print(f"{found.states:,} states, {found.transitions:,} transitions, {found.orders:,} orders")
    print(f"final states: {found.outcomes}")
    print(f"{time.process_time() - began:.0f} s of CPU")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
