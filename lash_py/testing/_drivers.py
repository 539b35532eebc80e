"""Checking a driver on generated runs."""

from collections.abc import Callable, Iterator
from random import Random
from typing import TYPE_CHECKING, TypeAlias

from .. import Driver, ModelReply
from ._play import Play, Replies
from ._source import report

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Rewrite: TypeAlias = Callable[[ModelReply], ModelReply]

_MAX_SHRINKS = 3000


def check_driver(
    driver: Driver,
    *,
    replies: "Rewrite | SearchStrategy[ModelReply] | None" = None,
    runs: int = 600,
    seed: int = 0,
) -> None:
    """Put `driver` through random runs under random configs, and check the nine laws on each.

    Args:
        replies: For a driver with its own syntax: a function that rewrites an ordinary reply in
            it, or a hypothesis strategy for replies. One reply in six stays ordinary.
        runs: How many runs to make.
        seed: The same seed gives the same runs.

    Raises:
        AssertionError: A run broke a law or ended as `driver_error`. The message names the law,
            and ends in the shrunk run as code for a test.
    """
    if runs < 1:
        raise ValueError(f"runs is {runs}; a check needs at least one")
    source: Replies
    if replies is None or callable(replies):
        source = replies
    else:
        from .strategies import _examples

        source = _examples(replies, min(runs, 300), seed)
    random = Random(seed)
    for _ in range(runs):
        _check(driver, source, [random.randbytes(256) for _ in range(60)])


def fuzz_driver(driver: Driver, data: bytes, *, replies: Rewrite | None = None) -> None:
    """Like `check_driver`, for the one run that `data` spells. Any bytes will do.

    The byte 255 ends a move, so that a change to one move leaves the others as they were.
    """
    _check(driver, replies, data.split(b"\xff")[:200])


def _check(driver: Driver, replies: Replies, tapes: list[bytes]) -> None:
    play = Play(driver, replies, tapes)
    if play.error:
        play = _shrunk(play, lambda tapes: Play(driver, replies, tapes))
        assert play.error is not None
        raise report(play.error, play.config, play.history, play.inputs) from play.error.__cause__


def _shrunk(best: Play, play: Callable[[list[bytes]], Play]) -> Play:
    """Return the smallest run found that breaks the same law."""
    assert best.error is not None
    law, tried = best.error.law, set[tuple[bytes, ...]]()
    skip, improved = 0, False
    while len(tried) < _MAX_SHRINKS:
        for position, tapes in enumerate(_smaller(best.tapes)):
            if position < skip or tuple(tapes) in tried:
                continue
            tried.add(tuple(tapes))
            other = play(tapes)
            if other.error and other.error.law == law and _size(other) < _size(best):
                best, skip, improved = other, position, True
                break
        else:
            if not improved:
                break
            skip, improved = 0, False
    return best


def _size(play: Play) -> tuple[int, ...]:
    data = b"".join(play.tapes)
    return len(play.inputs), len(play.history), sum(data), len(play.tapes)


def _smaller(tapes: list[bytes]) -> Iterator[list[bytes]]:
    for width in (8, 4, 3, 2, 1):
        for index in range(2, len(tapes)):
            yield tapes[:index] + tapes[index + width :]
    for index, tape in enumerate(tapes):
        edits = [tape[:size] for size in range(len(tape)) if tape[size]]
        edits += [
            tape[:at] + bytes([lower]) + tape[at + 1 :]
            for at, choice in enumerate(tape)
            for lower in range(min(choice, 3))
        ]
        for edit in edits:
            yield [*tapes[:index], edit, *tapes[index + 1 :]]
