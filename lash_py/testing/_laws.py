"""The nine laws, checked from outside: by what goes into a machine and what comes out."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any

from attrs import Factory, astuple, define, fields

from .. import (
    Abort,
    Advised,
    ArgumentsDelta,
    AskApproval,
    CallModel,
    CallUpdated,
    Cancel,
    Config,
    Consult,
    Decided,
    Done,
    Effect,
    Elapsed,
    Event,
    Input,
    Machine,
    Message,
    ModelFailed,
    ModelReplied,
    ModelRequest,
    ModelStreamed,
    Reasoning,
    ReasoningDelta,
    Recover,
    Replay,
    RunResult,
    RunTool,
    Start,
    Steer,
    Text,
    TextDelta,
    ToolReturned,
    ToolSpec,
    Wait,
    Withdrawn,
)
from ._calls import Calls
from ._rules import broken, coverable, in_sequence, same_order, sendable, unpaired

ANSWERS: dict[type, type] = {
    ModelStreamed: CallModel,
    ModelReplied: CallModel,
    ModelFailed: CallModel,
    ToolReturned: RunTool,
    Decided: AskApproval,
    Elapsed: Wait,
    Advised: Consult,
}
_DISTINCT = 8  # A shorter text may turn up in an answer by chance.


@define
class Laws:
    """All that the laws need to remember of one run. `CheckedMachine` adds laws 7 and 8."""

    config: Config
    history: tuple[Message, ...]
    start: int  # The length of the starting history.
    begun: bool = False
    done: bool = False
    cancelling: bool = False
    issued: dict[str, type] = Factory(dict)
    open: dict[str, Any] = Factory(dict)
    calls: Calls = Factory(Calls)
    said: tuple[Message, ...] = ()  # The prompt and steering.
    advice: tuple[Message, ...] = ()

    turns: int = 0
    attempts: tuple[str, ...] = ()  # The models asked since the last reply.
    tools: tuple[tuple[ToolSpec, ...], ...] = ()  # The sets that this turn's calls may be from.
    next_tools: tuple[ToolSpec, ...] | None = None

    stream: tuple[Any, ...] = ()  # Of the current attempt.
    kept: int = 0  # How much of it an eager call has made final.
    showing: bool = False  # Output is on show that is neither final nor withdrawn.
    void: frozenset[str] = frozenset()  # Texts from cut streams.
    heard: frozenset[str] = frozenset()  # Texts that may rightly be kept.
    signed: dict[Replay, Any] = Factory(dict)  # Under which system text and tools, and when.

    def copy(self) -> "Laws":
        """Return a checker that goes on by itself from here."""
        return _copied(self)  # type: ignore[no-any-return]

    def key(self) -> Hashable:
        """Return a value that is equal only for checkers that will judge every future alike."""
        return _frozen(astuple(self, recurse=False)[1:])

    def expects(self, input: Input) -> str:
        """Return what the machine must do with `input`: take, ignore, refuse, or `either`."""
        if isinstance(input, Start | Steer):
            return "refuse" if self.done or (self.begun and isinstance(input, Start)) else "take"
        if isinstance(input, Cancel | Recover):
            return "ignore" if self.done else "take"
        if self.issued.get(input.id) is not ANSWERS[type(input)]:
            return "refuse"
        if input.id not in self.open:
            return "ignore"
        if isinstance(input, Advised):
            history = [*self.history, *input.messages]
            for index, message in enumerate(input.messages, len(self.history)):
                if message.covers and not coverable(history[:index], message.covers):
                    return "either"
        return "take"

    def step(self, input: Input, outputs: Sequence[Effect | Event], machine: Machine) -> None:
        """Check what an input that was taken led to."""
        new = self._grown(tuple(machine.history))
        lost = self._take(input, [m for m in new if m.role == "assistant"])
        for output in outputs:
            if self.done:
                broken(6, f"{type(output).__name__} came after Done")
            self._see(output, input, lost)
        for effect_id in lost:
            broken(6, f"Recover() did not issue {effect_id!r} again")
        pending = machine.pending
        if len(pending) != len(self.open) or {e.id: e for e in pending} != self.open:
            broken(6, f"pending is {[e.id for e in pending]}, but {list(self.open)} are open")
        if self.done and self.open:
            broken(6, f"the run is done, but {list(self.open)} were neither answered nor aborted")
        if self.begun and not (self.done or self.open):
            broken(6, "the run is neither done nor waiting for anything")
        if input == Cancel() and not self.done:
            broken(6, "Cancel() did not end the run")
        if machine.result != (getattr(outputs[-1], "result", None) if self.done else None):
            broken(6, "the machine's result is not that of its Done")
        # Last, since the machine must keep the other laws for a faulty driver too.
        if machine.result and machine.result.outcome == "driver_error":
            broken(6, f"the run ended as {machine.result.error}")

    def _grown(self, history: tuple[Message, ...]) -> tuple[Message, ...]:
        if history[: len(self.history)] != self.history:
            broken(5, "the history was changed, not appended to")
        new, used = history[len(self.history) :], {c.id for m in self.history for c in m.calls}
        for call in (call for message in new for call in message.calls):
            if not call.id or call.id in used:
                broken(1, f"the call id {call.id!r} is missing or repeated")
            used.add(call.id)
        if not sendable(new):
            broken(8, "the history holds a lone surrogate or a non-finite number")
        self.history = history
        return new

    # Inputs

    def _take(self, input: Input, replies: list[Message]) -> dict[str, Any]:
        """Note an input, and return the effects that must now be issued again."""
        match input:
            case Start(prompt):
                self.begun, self.said = True, (prompt, *self.said) if prompt else self.said
            case Steer(content):
                self.said += (content,)
            case Cancel(after_turn):
                self.cancelling = True
                if self._asking and not after_turn:
                    self._cut(replies)
            case Recover():
                return self._recover(input, replies)
            case ModelStreamed(id, delta):
                self.stream += (delta,)
                self._sign([delta], self.open[id].request)
            case ModelReplied(id, reply):
                self._sign(reply.parts, self.open.pop(id).request)
                if reply.stop == "malformed" and self.kept:
                    self._cut(replies)
                else:
                    self.heard |= {reply.text, *(p.text for p in reply.parts if type(p) is Text)}
                    self.showing &= not replies
                    self._replied(reply.parts, replies)
            case ModelFailed(id):
                del self.open[id]
                self._cut(replies)
            case ToolReturned(id, output):
                self.calls.returned(self.open.pop(id).call, output)
            case Decided(id):
                self.calls.decided(self.open.pop(id).call, input)
            case Elapsed(id):
                del self.open[id]
            case Advised(id, messages, overrides):
                kind, tools = self.open.pop(id).kind, overrides.tools if overrides else None
                self.advice += messages
                if tools is not None and kind == "context_overflow":
                    self.tools = (tools,)
                elif tools is not None:
                    self.next_tools = tools
                elif kind == "before_turn" and self.next_tools is None:
                    self.next_tools = self.config.tools
        return {}

    @property
    def _asking(self) -> bool:
        return any(isinstance(effect, CallModel) for effect in self.open.values())

    def _recover(self, recover: Recover, replies: list[Message]) -> dict[str, Any]:
        lost = {}
        for effect in list(self.open.values()):
            if isinstance(effect, CallModel):
                del self.open[effect.id]
                self._cut(replies)
            elif effect.id in recover.alive:
                continue
            elif isinstance(effect, RunTool) and effect.call.id not in self.calls.repeatable:
                del self.open[effect.id]
            else:
                lost[effect.id] = effect
        return lost

    def _sign(self, parts: Sequence[object], request: ModelRequest) -> None:
        for part in parts:
            if isinstance(part, Reasoning) and part.replay:
                terms = _terms(request), self.turns, len(self.advice)
                # A signature that comes twice says nothing about where it belongs.
                self.signed[part.replay] = self.signed.get(part.replay, terms) == terms and terms

    def _cut(self, replies: list[Message]) -> None:
        """The stream broke. What came after its last started call must vanish."""
        kept, rest = (
            "".join(delta.text for delta in deltas if isinstance(delta, TextDelta)).strip()
            for deltas in (self.stream[: self.kept], self.stream[self.kept :])
        )
        self.void |= {rest} if len(rest) >= _DISTINCT else set()
        if self.kept:
            whole = (part.text for part in self.stream[: self.kept] if isinstance(part, Text))
            self.heard |= {kept, *whole}
            self._replied(self.stream[: self.kept], replies)
        self.stream = ()

    def _replied(self, parts: Sequence[object], replies: list[Message]) -> None:
        if not same_order(parts, [part for message in replies for part in message.parts]):
            broken(5, "the reply's reasoning, text and calls were appended in another order")
        self.calls.replied(parts, self.stream)
        self.attempts, self.stream, self.kept = (), (), 0

    # Outputs

    def _see(self, output: Effect | Event, input: Input, lost: dict[str, Any]) -> None:
        match output:
            case TextDelta(text) | ReasoningDelta(text) | ArgumentsDelta(text):
                self.showing |= bool(text) and isinstance(input, ModelStreamed)
            case Withdrawn():
                self.showing = False
            case CallUpdated():
                self.calls.moved(output)
            case Abort(id):
                if self.open.pop(id, None) is None:
                    broken(6, f"Abort names {id!r}, which is not open")
                lost.pop(id, None)
            case Done(result):
                self._ended(result)
            case CallModel() | RunTool() | AskApproval() | Wait() | Consult():
                if lost.pop(output.id, None) != output:
                    self._issued(output, input)
            case Effect():
                broken(6, f"no shell could answer a {type(output).__name__}")

    def _issued(self, effect: Any, input: Input) -> None:
        if isinstance(effect, CallModel):
            self._asked(effect.request, isinstance(input, Recover))
        elif isinstance(effect, RunTool):
            eager = self._asking
            running = sum(isinstance(other, RunTool) for other in self.open.values())
            written = [call for m in self.history[self.start :] for call in m.calls]
            self.calls.start(effect, self.tools, eager, written)
            budget = self.config.call_budget
            if running >= self.config.max_concurrency:
                broken(3, f"{effect.call.id!r} started beyond max_concurrency")
            if budget is not None and len(self.calls.started) > budget:
                broken(3, f"{effect.call.id!r} started beyond call_budget")
            if eager:
                self.kept, self.showing = len(self.stream), False
        if effect.id in self.issued:
            broken(6, f"the effect id {effect.id!r} was used twice")
        self.issued[effect.id], self.open[effect.id] = type(effect), effect

    def _asked(self, request: ModelRequest, recovered: bool) -> None:
        if problem := unpaired(request.messages):
            broken(1, f"in a request, {problem}")
        if self.showing:
            broken(9, "the model was asked again before its streamed output was withdrawn")
        if self.open:
            broken(6, f"the model was asked while {list(self.open)} were open")
        if not self.attempts:
            self._next_turn()
        if not (recovered and self.attempts):
            self.attempts += (request.model,)
        if (count := self.attempts.count(request.model)) > self.config.max_retries + 1:
            broken(6, f"{request.model!r} was asked {count} times for one reply")
        self._replayed(request)

    def _next_turn(self) -> None:
        self.turns += 1
        if self.cancelling:
            broken(6, "a turn began after Cancel(after_turn=True)")
        if self.turns > self.config.max_turns + self.config.last_turn:
            broken(6, f"turn {self.turns} began, with max_turns={self.config.max_turns}")
        # Advice may still be in force if the driver went on without a checkpoint.
        unadvised = tuple(dict.fromkeys([self.config.tools, *self.tools]))
        self.tools = unadvised if self.next_tools is None else (self.next_tools,)
        self.next_tools = None
        self.calls.replied((), ())

    def _replayed(self, request: ModelRequest) -> None:
        summaries = {m.parts: n for n, m in enumerate(self.advice) if m.covers}
        latest = -1  # The newest summary so far in the request.
        for message in request.messages:
            latest = max(latest, summaries.get(message.parts, -1))
            for part in message.parts:
                if isinstance(part, Reasoning) and part.replay and self.signed.get(part.replay):
                    terms, _, advised = self.signed[part.replay]
                    if terms != _terms(request):
                        broken(5, "reasoning was replayed under another system text or tools")
                    if latest >= advised:
                        broken(5, "reasoning was replayed after a summary of what led to it")

    def _ended(self, result: RunResult) -> None:
        self.done, own = True, self.history[self.start :]
        if problem := unpaired(result.history):
            broken(1, f"in the final history, {problem}")
        if result.history != self.history:
            broken(4, "the result's history is not the machine's")
        if missing := in_sequence(self.said, own) or in_sequence(self.advice, own):
            broken(4, f"the final history lacks the {missing.role} message {missing.text!r}")
        self.calls.ended(own, result)
        told = [result.text, *(m.text for m in own if m.role == "assistant")]
        others = [*self.history[: self.start], *self.said, *self.advice]
        sources = [*self.heard, *(m.text for m in others), self.calls.returned_text()]
        for text in sorted(self.void):
            if any(text in each for each in told) and not any(text in each for each in sources):
                broken(9, f"{text!r}, from a cut stream, was kept")


def _terms(request: ModelRequest) -> Hashable:
    return request.system, tuple((t.name, t.description, str(t.parameters)) for t in request.tools)


def _copied(state: Any) -> Any:
    twin = copy(state)
    for field in fields(type(state)):
        if isinstance(value := getattr(state, field.name), dict | Calls):
            setattr(twin, field.name, dict(value) if isinstance(value, dict) else _copied(value))
    return twin


def _frozen(values: Sequence[Any]) -> Hashable:
    return tuple(
        _frozen(astuple(value, recurse=False))
        if isinstance(value, Calls)
        else (frozenset(value.items()) if isinstance(value, dict) else value)
        for value in values
    )
