"""Every order of inputs within bounds.

A state is the machine's snapshot, all that the checker remembers, and the mishaps still allowed.
The snapshot alone would not do: a machine that forgot a steer or an approval has the snapshot of
one that never got it, and only the checker can tell the two apart.

Each answer closes an effect for good or lengthens a stream, and each mishap is counted off, so no
state recurs on a path. Law 6 says that an unfinished state has something to answer. So if the
search ends, plain answers lead from every state to `Done`.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from attrs import frozen

from .. import (
    Advised,
    AskApproval,
    CallModel,
    Cancel,
    Config,
    Consult,
    Decided,
    Elapsed,
    Input,
    Machine,
    Message,
    ModelError,
    ModelFailed,
    ModelReplied,
    ModelReply,
    ModelStreamed,
    Reasoning,
    ReasoningDelta,
    Recover,
    RunTool,
    Start,
    Steer,
    Text,
    TextDelta,
    ToolOutput,
    ToolReturned,
    Wait,
)
from ._checked import checked, restored
from ._laws import Laws
from ._rules import LawBroken, broken
from ._source import report

_MAX_PATH = 300
_CUT = ModelError("the stream was cut", True, kind="cut")
_LAST = ModelReply("That is all.")
_LATE: dict[type, Callable[[str], Input]] = {
    CallModel: lambda id: ModelReplied(id, _LAST),
    RunTool: lambda id: ToolReturned(id, ToolOutput("Too late.")),
    AskApproval: lambda id: Decided(id, "approve"),
    Wait: Elapsed,
    Consult: Advised,
}


@frozen
class Exploration:
    """What `explore` covered.

    Attributes:
        orders: The number of input sequences from `Start` to `Done` that the states stand for.
        outcomes: The number of final states with each outcome.
    """

    states: int
    transitions: int
    orders: int
    outcomes: dict[str, int]


def explore(
    config: Config,
    replies: Iterable[ModelReply],
    *,
    failures: int = 1,
    steers: int = 1,
    cancels: int = 1,
    crashes: int = 1,
) -> Exploration:
    """Try every order of inputs; check that each keeps the nine laws, and can go on to `Done`.

    The model gives `replies`, one a turn, whole or streamed part by part, and after them a plain
    answer. Calls return in every order, and approvals get every decision. Each state is also given
    a late answer to every closed effect.

    Args:
        failures: How often in a run a stream may be cut, at any point, with a retryable error.
        steers: How often `Steer` may come, between any two inputs.
        cancels: The same for `Cancel`, at once or after the turn.
        crashes: The same for `Recover`.

    Raises:
        AssertionError: As from `check_driver`. A run of over 300 inputs counts as endless.
    """
    allowed = {ModelFailed: failures, Steer: steers, Cancel: cancels, Recover: crashes}
    search = _Search(config, list(replies), allowed)
    try:
        orders = search.visit(Machine(config), Laws(config, (), 0))
    except LawBroken as error:
        raise report(error, config, (), search.path) from error.__cause__
    return Exploration(len(search.seen), search.transitions, orders, dict(search.outcomes))


class _Search:
    def __init__(self, config: Config, replies: Sequence[ModelReply], left: dict[type, int]):
        self._config, self._replies, self._left = config, replies, left
        self.path: list[Input] = []
        self.seen: dict[Hashable, int] = {}
        self.transitions = 0
        self.outcomes = Counter[str]()

    def visit(self, machine: Machine, laws: Laws) -> int:
        """Return the number of ways from this state to `Done`."""
        snapshot = machine.snapshot()
        # Nothing can follow `Done`, so what the checker has accepted by then no longer matters.
        future = None if laws.done else (laws.key(), *self._left.values())
        key = hashlib.blake2b(json.dumps(snapshot).encode(), digest_size=16).digest(), future
        if (orders := self.seen.get(key)) is not None:
            return orders
        if len(self.path) > _MAX_PATH:
            broken(6, f"the run had not ended after {_MAX_PATH} inputs")
        self._try_strays(machine, laws, snapshot)
        if machine.result:
            self.outcomes[machine.result.outcome] += 1
            restored(machine, history=True)
        orders = int(laws.done)
        for input in () if laws.done else list(self._moves(machine, laws)):
            orders += self._follow(input, restored(machine, history=False), laws.copy())
        self.seen[key] = orders
        return orders

    def _follow(self, input: Input, twin: Machine, laws: Laws) -> int:
        machine = Machine(self._config)  # One that was never restored, for law 7.
        for earlier in self.path:
            machine.handle(earlier)
        self.path.append(input)
        self.transitions += 1
        checked(laws, input, machine, [twin])
        left = self._left
        self._left = {kind: count - isinstance(input, kind) for kind, count in left.items()}
        orders = self.visit(machine, laws)
        self._left = left
        self.path.pop()
        return orders

    def _try_strays(self, machine: Machine, laws: Laws, snapshot: object) -> None:
        strays: list[Input] = [Cancel(), Recover()] if laws.done else []
        strays += [_LATE[kind](id) for id, kind in laws.issued.items() if id not in laws.open]
        self.path += strays
        try:
            moved = any(machine.handle(stray) for stray in strays)
        except Exception as error:
            raise LawBroken(8, f"a late input raised {error!r}") from error
        if moved or machine.snapshot() != snapshot:
            broken(8, "a late input had an effect")
        del self.path[len(self.path) - len(strays) :]

    def _moves(self, machine: Machine, laws: Laws) -> Iterator[Input]:
        if not laws.begun:
            yield Start("Begin.")
            return
        for effect in machine.pending:
            if isinstance(effect, CallModel):
                yield from self._model_moves(effect.id, laws)
            elif isinstance(effect, RunTool):
                yield ToolReturned(effect.id, ToolOutput(f"Result of {effect.call.id}."))
            elif isinstance(effect, AskApproval):
                yield Decided(effect.id, "approve")
                yield Decided(effect.id, "approve_always")
                yield Decided(effect.id, "reject")
            else:
                yield _LATE[type(effect)](effect.id)
        if self._left[Steer] > 0:
            yield Steer(Message("user", f"Steer {self._left[Steer]}."))
        if self._left[Cancel] > 0:
            yield from (Cancel(), Cancel(after_turn=True))
        if self._left[Recover] > 0:
            yield Recover()

    def _model_moves(self, id: str, laws: Laws) -> Iterator[Input]:
        reply = self._replies[laws.turns - 1] if laws.turns <= len(self._replies) else _LAST
        sent = len(laws.stream)
        if sent in (0, len(reply.parts)):
            yield ModelReplied(id, reply)
        if sent < len(reply.parts):
            match reply.parts[sent]:
                case Text(text):
                    yield ModelStreamed(id, TextDelta(text))
                case Reasoning(text):
                    yield ModelStreamed(id, ReasoningDelta(text))
                case part:
                    yield ModelStreamed(id, part)
        if self._left[ModelFailed] > 0:
            yield ModelFailed(id, _CUT)
