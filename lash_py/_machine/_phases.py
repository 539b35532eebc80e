"""The phases of a run, each holding only its own data. Fields with `init=False` are not stored."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from attrs import Factory, define, field

from .._values._effects import ConsultKind
from .._values._history import History
from .._values._messages import ToolResult
from .._values._model import ModelReply, ModelRequest
from .._values._outcomes import Finish, ModelError
from ._draft import Draft
from ._jobs import Jobs


@define
class Origin:
    """The driver call that made a request.

    Drivers are deterministic, so a snapshot keeps this in place of the request, whose messages
    would make it grow with the history.
    """

    hook: Literal["prepare", "on_reply", "on_results"]
    size: int  # Of the history.
    turn: int
    state: Any
    argument: ModelReply | list[ToolResult] | None = None

    messages: History = field(init=False)  # As the driver was offered them.


@define
class Attempt:
    """One try at getting a turn's reply."""

    origin: Origin
    failed: list[str] = Factory(list)  # The model of each earlier attempt in this turn.

    request: ModelRequest = field(init=False)
    show: Callable[[Any, str], tuple[Any, str]] | None = field(init=False)
    eager: bool = field(init=False)

    @property
    def number(self) -> int:
        """Which attempt this is for its model, from 1."""
        return self.failed.count(self.request.model) + 1


@define
class Idle:
    """Waiting for nothing: before `Start`, and within `handle` between two other phases."""


@define
class Consulting:
    """Waiting for advice. With none, `on_empty` or else the next turn follows."""

    id: str
    kind: ConsultKind
    on_empty: Finish | None = None


@define
class Asking:
    """Waiting for the model, and for any eager calls."""

    id: str
    attempt: Attempt
    draft: Draft = Factory(Draft)
    jobs: Jobs = Factory(Jobs)


@define
class Overflowed:
    """The request was too long for the model; waiting for advice on how to shrink it."""

    id: str
    attempt: Attempt
    error: ModelError


@define
class BackingOff:
    """Waiting to make `attempt`."""

    id: str
    attempt: Attempt
    seconds: float


@define
class Working:
    """Waiting for tools and approvals."""

    jobs: Jobs


@define
class Finished:
    """Done."""

    finish: Finish


Phase: TypeAlias = Idle | Consulting | Asking | Overflowed | BackingOff | Working | Finished

# The kind of effect that a phase's `id` names.
WAITS_FOR: dict[type, str] = {
    Asking: "model",
    BackingOff: "wait",
    Consulting: "advice",
    Overflowed: "advice",
}
