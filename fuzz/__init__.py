"""Fuzz targets. `python -m fuzz --help` runs them under atheris; importing them needs none.

A target's module has `check(data)`, which raises if a property fails on those bytes, and `seeds()`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from . import batch, decoders, fenced, history, machine, snapshot, sse
from .common import WIRES


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    guides: str  # A pattern for the modules whose branches and words guide the search.
    json: bool  # Whether inputs hold JSON, which is then mostly mutated as a tree.
    runs: int  # Executions in a short run.


def _decoder(wire, modules):
    check, seeds = partial(decoders.check, wire), partial(decoders.seeds, wire)
    return Target(check, seeds, rf"_codecs\._({modules}|decoder|errors|json)", True, 2000)


TARGETS = {
    "sse": Target(sse.check, sse.seeds, r"_codecs\._sse", False, 10_000),
    **dict(
        zip(WIRES, map(_decoder, WIRES, ["chat", "responses", "anthropic", "gemini"]), strict=True)
    ),
    "fenced": Target(fenced.check, fenced.seeds, r"\._fence", False, 1000),
    "batch": Target(batch.check, batch.seeds, r"\._(batch|plain|jobs)", True, 2000),
    "history": Target(history.check, history.seeds, r"\._transcript|lash_py\._history", True, 1000),
    "snapshot": Target(snapshot.check, snapshot.seeds, r"\._machine\.", True, 2000),
    "machine": Target(machine.check, machine.seeds, r"\._machine\.|lash_drivers\.", False, 200),
}
