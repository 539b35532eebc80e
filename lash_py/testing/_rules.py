"""What the laws mean by paired, valid, sendable and in order.

The machine has its own code for each of these. Nothing is shared, so that a slip in one is not
also a slip in the other.
"""

import json
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NoReturn

import attrs

from .. import (
    Message,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolResult,
    ToolSpec,
)

LAWS = (
    "Paired",
    "At most once",
    "Gated",
    "Nothing lost",
    "In order",
    "Ends",
    "Deterministic",
    "Unmoved by strays",
    "Honest",
)


class LawBroken(AssertionError):
    """A run broke the law with this number."""

    def __init__(self, law: int, problem: str) -> None:
        super().__init__(law, problem)
        self.law = law

    def __str__(self) -> str:
        return f"Law {self.law} ({LAWS[self.law - 1]}): {self.args[1]}"


def broken(law: int, problem: str) -> NoReturn:
    """Report a broken law."""
    raise LawBroken(law, problem)


def unpaired(messages: Iterable[Message]) -> str | None:
    """Return what breaks pairing in `messages`, if anything does."""
    waiting: list[str] = []
    for index, message in enumerate(messages):
        calls = [part.id for part in message.parts if isinstance(part, ToolCall)]
        results = [part.call_id for part in message.parts if isinstance(part, ToolResult)]
        if message.role == "tool":
            if not results or len(results) < len(message.parts):
                return f"tool message {index} is not made of results"
            for call_id in results:
                if call_id not in waiting:
                    return f"the result for {call_id!r} in message {index} answers no open call"
                waiting.remove(call_id)
        elif waiting:
            return f"message {index} comes before the result for {waiting[0]!r}"
        elif results or (calls and message.role != "assistant"):
            return f"{message.role} message {index} holds a call or result"
        elif "" in calls or len(set(calls)) < len(calls):
            return f"message {index} has a missing or repeated call id"
        else:
            waiting = calls
    return f"the call {waiting[0]!r} has no result" if waiting else None


def coverable(history: Sequence[Message], covers: tuple[int, int]) -> bool:
    """Whether a summary appended to `history` can surely stand for that range of it."""
    first, last = (n + len(history) if n < 0 else n for n in covers)
    return 0 <= first <= last < len(history) and not unpaired(history[first : last + 1])


def _leaves(value: Any, depth: int = 0) -> Iterator[tuple[Any, int]]:
    """Yield everything within `value`, with the number of containers around and including it."""
    todo = [(value, depth)]
    while todo:
        value, depth = todo.pop()
        inner: Any = None
        if isinstance(value, dict):
            inner = [*value, *value.values()]
        elif isinstance(value, list | tuple):
            inner = value
        elif attrs.has(type(value)):
            inner = attrs.astuple(value, recurse=False)
        yield value, depth + (inner is not None)
        todo += [(item, depth + 1) for item in inner or () if item is not None]


def sendable(value: object) -> bool:
    """Whether `value` is free of lone surrogates and non-finite numbers."""
    return not any(
        _infinite(leaf) or (isinstance(leaf, str) and _mended(leaf) != leaf)
        for leaf, _ in _leaves(value)
    )


def _infinite(value: object) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _mended(value: Any) -> Any:
    if isinstance(value, dict):
        return {_mended(key): _mended(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_mended(item) for item in value]
    if isinstance(value, str) and not value.isascii():
        return "".join("\ufffd" if "\ud800" <= char <= "\udfff" else char for char in value)
    return value


def unfit(spec: ToolSpec, call: ToolCall, arguments: object) -> str | None:
    """Return why `call` may not run as `spec` with `arguments`, if it may not."""
    import jsonschema
    import referencing

    try:
        parsed = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        return "its arguments are not JSON"
    if not isinstance(parsed, dict):
        return "its arguments are not an object"
    if any(depth > 64 or _infinite(leaf) for leaf, depth in _leaves(parsed)):
        return "its arguments nest too deeply or hold a non-finite number"
    if json.dumps(_mended(parsed), sort_keys=True) != json.dumps(arguments, sort_keys=True):
        return f"its arguments were changed to {arguments!r}"
    draft = jsonschema.validators.validator_for(spec.parameters, jsonschema.Draft202012Validator)
    if not draft(spec.parameters, registry=referencing.Registry()).is_valid(_mended(parsed)):
        return "its arguments do not fit the schema"
    return None


def _passages(items: Iterable[object]) -> Iterator[Hashable]:
    kinds: dict[type, type] = {TextDelta: Text, ReasoningDelta: Reasoning}
    pieces: dict[type, int] = {}  # Where the deltas of an unfinished passage began.
    for place, (kind, run) in enumerate(groupby(items, type)):
        group: list[Any] = list(run)
        if kind in kinds:
            pieces.setdefault(kinds[kind], place)
            yield kinds[kind], "".join(delta.text for delta in group)
        elif kind in (Text, Reasoning):
            # A passage that was streamed around something else has no one place.
            scattered = pieces.pop(kind, place) < place - 1
            yield from ((kind, part.text) for part in group[scattered:])
        elif kind is ToolCall:
            yield from ((call.name, call.arguments) for call in group)


def same_order(given: Iterable[object], kept: Iterable[object]) -> bool:
    """Whether the reasoning, text and calls that occur once on each side are in the same order.

    A driver may drop, rewrite or add parts; only those that can be recognised are compared.
    """
    sides = [[key for key, _ in groupby(_passages(side))] for side in (given, kept)]
    before, after = map(Counter, sides)
    first, second = ([key for key in side if before[key] == after[key] == 1] for side in sides)
    return first == second


def in_sequence(wanted: Iterable[Message], history: Iterable[Message]) -> Message | None:
    """Return the first of `wanted` that `history` lacks in that order, if any."""
    rest = ((message.role, message.parts) for message in history)
    return next((m for m in wanted if (m.role, m.parts) not in rest), None)
