"""The laws about single calls: at most once (2), gated (3), never lost (4), forward only (9)."""

from collections.abc import Iterable, Sequence

from attrs import Factory, define

from .. import (
    CallRecord,
    CallUpdated,
    Decided,
    Message,
    RunResult,
    RunTool,
    Text,
    ToolCall,
    ToolOutput,
    ToolResult,
    ToolSpec,
)
from ._rules import broken, in_sequence, sendable, unfit

_STAGES = ("announced", "awaiting_approval", "started", "finished")


@define
class Calls:
    """What has been seen of each call, by call id."""

    stages: dict[str, str] = Factory(dict)
    started: dict[str, RunTool] = Factory(dict)
    repeatable: frozenset[str] = frozenset()
    outputs: dict[str, ToolOutput] = Factory(dict)
    approved: frozenset[ToolCall] = frozenset()
    rejected: dict[str, str] = Factory(dict)  # With the reason.
    trusted: frozenset[str] = frozenset()  # Tool names.
    eager: tuple[tuple[str, str], ...] = ()  # The names and arguments started from this stream.
    spare: dict[tuple[str, str], int] = Factory(dict)  # How many more of those the reply held.

    def moved(self, event: CallUpdated) -> None:
        """Check a call's event."""
        call_id, before = event.call.id, self.stages.get(event.call.id)
        if event.stage not in (_STAGES[_STAGES.index(before) + 1 :] if before else _STAGES[:1]):
            broken(9, f"the call {call_id!r} went from {before or 'nothing'} to {event.stage}")
        self.stages[call_id] = event.stage

    def decided(self, call: ToolCall, answer: Decided) -> None:
        """Note a decision."""
        if answer.decision == "reject":
            self.rejected[call.id] = answer.reason
        else:
            self.approved |= {call}
        if answer.decision == "approve_always":
            self.trusted |= {call.name}

    def returned(self, call: ToolCall, output: ToolOutput) -> None:
        """Note a result that arrived in time."""
        self.outputs[call.id] = output

    def returned_text(self) -> str:
        """Return all that tools have said."""
        return " ".join(
            f"{output.value} {output.control} {output.messages}" for output in self.outputs.values()
        )

    def replied(self, parts: Iterable[object], stream: Iterable[object]) -> None:
        """Note a reply, so that a call that started eagerly cannot start again under a new id."""
        given = [
            [(part.name, part.arguments) for part in side if isinstance(part, ToolCall)]
            for side in (parts, stream)
        ]
        self.spare = {
            call: max(side.count(call) for side in given) - self.eager.count(call)
            for call in self.eager
        }
        self.eager = ()

    def start(
        self,
        effect: RunTool,
        toolsets: Iterable[Iterable[ToolSpec]],
        eager: bool,
        written: Iterable[ToolCall],
    ) -> None:
        """Check a `RunTool` that is not the reissue of an idempotent call after `Recover()`."""
        call, what = effect.call, (effect.call.name, effect.call.arguments)
        twin = next((other for other in written if other.id == call.id), None)
        if call.id in self.started or (twin and self.spare.get(what, 1) < 1):
            broken(2, f"the call {call.id!r} was started a second time")
        if any(effect.key == other.key for other in self.started.values()):
            broken(2, f"two calls have the key {effect.key!r}")
        specs = [spec for tools in toolsets for spec in tools if spec.name == call.name]
        problems = [self._barred(spec, effect, eager) for spec in specs]
        if all(problems):
            why = problems[0] if problems else f"there is no tool {call.name!r}"
            broken(3, f"the call {call.id!r} started, but {why}")
        if twin and (twin.name, twin.arguments) != what:
            broken(3, f"the call {call.id!r} that started is not the one in the history")
        if not sendable(effect.arguments):
            broken(8, f"the arguments of {call.id!r} hold a lone surrogate")
        if self.stages.get(call.id) != "started":
            broken(9, f"the call {call.id!r} started while it was {self.stages.get(call.id)}")
        self.started[call.id] = effect
        if specs[problems.index(None)].idempotent:
            self.repeatable |= {call.id}
        if eager:
            self.eager += (what,)
        elif twin and what in self.spare:
            self.spare[what] -= 1

    def _barred(self, spec: ToolSpec, effect: RunTool, eager: bool) -> str | None:
        if effect.call.id in self.rejected:
            return "it was rejected"
        if spec.approval and effect.call not in self.approved and spec.name not in self.trusted:
            return "it was not approved"
        if eager and not spec.eager:
            return "the reply is still streaming and its tool is not eager"
        return unfit(spec, effect.call, effect.arguments)

    def ended(self, history: Sequence[Message], result: RunResult) -> None:
        """Check the run's own part of the final history."""
        told = {p.call_id: p for m in history for p in m.parts if isinstance(p, ToolResult)}
        tops = [part.record for part in told.values() if part.record]
        records = {each.call.id: each for top in tops for each in (top, *top.children)}
        for call_id in (*self.started, *self.rejected):
            if call_id not in records or records[call_id] not in result.calls:
                broken(4, f"the result of {call_id!r} is not in the final history and calls")
        for call_id in self.started:
            kept, output = records[call_id].output, self.outputs.get(call_id)
            if (kept != output) if output else (kept.status != "interrupted"):
                broken(4, f"{call_id!r} returned {output or 'nothing'}, but {kept} was kept")
            if missing := in_sequence(kept.messages, history):
                broken(4, f"the message {missing.text!r} from {call_id!r} was not appended")
        for top in tops:
            self._told(top, told[top.call.id], history)
        for call_id, reason in self.rejected.items():
            kept = records[call_id].output
            if kept.status != "denied" or reason.strip() not in str(kept.value):
                broken(3, f"{call_id!r} was rejected for {reason!r}, but its result is {kept}")
        for call_id in (*self.stages, *records):
            if self.stages.get(call_id) != "finished":
                broken(9, f"the run ended with no event to say that {call_id!r} had finished")

    def _told(self, top: CallRecord, told: ToolResult, history: Sequence[Message]) -> None:
        """A driver may reword or move a result, but not blank it or call a failure a success."""
        if top.call.id in self.started and told.status == "success" != top.status:
            broken(4, f"the model is told that {top.call.id!r} succeeded; it was {top.status}")
        for record in (top, *top.children):
            call_id, value = record.call.id, record.output.value
            # A first word survives the cap on results, and any escaping.
            if call_id in self.outputs and isinstance(value, str) and value[:4].isalpha():
                blank = all(isinstance(part, Text) and not part.text for part in told.content)
                if blank and not any(value[:4] in message.text for message in history):
                    broken(4, f"the model is told nothing of what {call_id!r} returned")
