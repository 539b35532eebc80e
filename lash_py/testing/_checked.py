"""A machine under watch."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from .. import (
    Config,
    Effect,
    Event,
    HistoryError,
    Input,
    Machine,
    Message,
    ProtocolError,
    to_json,
)
from ._laws import Laws
from ._rules import LawBroken, broken, unpaired

Outputs = list[Effect | Event]


class CheckedMachine:
    """A `Machine` that raises `AssertionError` once its run breaks a law or is a `driver_error`.

    Two more machines get the same inputs, and must give the same outputs: one is restored from a
    snapshot before every input, and one, history and all, before every third.

    Attributes:
        machine: The one that is never restored. Read it, but give inputs to `handle`.

    Raises:
        HistoryError: The starting history breaks pairing, and was rightly refused.
    """

    def __init__(self, config: Config, history: Iterable[Message] = ()) -> None:
        history = tuple(history)
        problem = unpaired(history)
        try:
            self.machine = Machine(config, history)
        except HistoryError as error:
            if problem or any(message.covers for message in history):
                raise
            broken(1, f"a valid starting history was refused: {error}")
        if problem:
            broken(1, f"a starting history was taken, though {problem}")
        self._laws = Laws(config, history, len(history))
        self._twins = [Machine(config, history), Machine(config, history)]
        self._count = 0

    def handle(self, input: Input) -> Outputs:
        """Like `Machine.handle`, but an input that is rightly refused gives no outputs."""
        self._twins[0] = restored(self._twins[0], history=False)
        if self._count % 3 == 2:
            self._twins[1] = restored(self._twins[1], history=True)
        self._count += 1
        return checked(self._laws, input, self.machine, self._twins)


def restored(machine: Machine, history: bool) -> Machine:
    """Return what a snapshot of `machine` gives after a trip through JSON text."""
    try:
        text = json.dumps(machine.snapshot(history), allow_nan=False, ensure_ascii=False).encode()
        messages = None if history else list(machine.history)
        twin = Machine.restore(machine.config, json.loads(text), messages)
    except Exception as error:
        raise LawBroken(7, f"a snapshot could not be restored: {error!r}") from error
    if twin.pending != machine.pending or twin.result != machine.result:
        broken(7, "a restored machine has other pending effects, or another result")
    return twin


def checked(laws: Laws, input: Input, machine: Machine, twins: Sequence[Machine]) -> Outputs:
    """Give `input` to `machine` and its twins, and check all that follows."""
    expected, name = laws.expects(input), type(input).__name__
    before = None if expected == "take" else machine.snapshot()
    outputs = _handled(machine, input)
    if outputs is None and expected in ("take", "ignore"):
        broken(8, f"{name} was refused, but the machine should {expected} it")
    if outputs is not None and expected == "refuse":
        broken(8, f"{name} should have raised ProtocolError")
    if outputs is not None and expected != "ignore":
        laws.step(input, outputs, machine)
    elif outputs or machine.snapshot() != before:
        broken(8, f"a stray {name} had an effect")
    for twin in twins:
        ours, theirs = _comparable(outputs), _comparable(_handled(twin, input))
        if ours != theirs:
            pairs = zip([*ours, None], [*theirs, None], strict=False)
            one, other = next(pair for pair in pairs if pair[0] != pair[1])
            broken(7, f"the same inputs gave {one!r:.2000}, and after a restore {other!r:.2000}")
        # Equality leaves out the records on results.
        if twin.history != machine.history or (
            laws.done and to_json(twin.history) != to_json(machine.history)
        ):
            broken(7, "the same inputs gave another history after a restore")
    return outputs or []


def _handled(machine: Machine, input: Input) -> Outputs | None:
    try:
        return machine.handle(input)
    except ProtocolError:
        return None
    except Exception as error:
        raise LawBroken(8, f"handle raised {error!r}") from error


def _comparable(outputs: Outputs | None) -> list[Any]:
    """A driver's own event may have no equality; then only its class is compared."""
    if outputs is None:
        return ["a ProtocolError"]
    return [type(item) if type(item).__eq__ is object.__eq__ else item for item in outputs]
