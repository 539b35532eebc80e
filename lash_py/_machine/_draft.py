"""A reply while it streams: what has been shown (law 9), and what eager calls have pinned down."""

from collections.abc import Sequence
from typing import Any

from attrs import Factory, define, evolve

from .._values._events import ArgumentsDelta, Delta, Event, ReasoningDelta, TextDelta, Withdrawn
from .._values._messages import Part, Reasoning, Text, ToolCall


@define
class Draft:
    """One attempt's stream."""

    text: int = 0  # Characters shown.
    reasoning: int = 0
    unkept: bool = False  # Something has been shown since the last eager start.
    held: Any = None  # The state of the driver's `show` filter.
    # The rest is only filled where an eager call is possible.
    stream: list[Delta] = Factory(list)
    calls: list[ToolCall] = Factory(list)
    started: list[ToolCall] = Factory(list)  # As streamed; their jobs hold the unique ids.
    kept: int = 0  # The length of `stream` up to the last started call.

    def note(self, delta: Delta) -> bool:
        """Keep a delta. Return whether it is a call that cannot be an echo of an earlier one."""
        if isinstance(delta, ToolCall):
            if delta in self.calls:
                return False
            fresh = not delta.id or all(call.id != delta.id for call in self.calls)
            self.calls.append(delta)
            self.stream.append(delta)
            return fresh
        if not isinstance(delta, ArgumentsDelta):
            self.stream.append(delta)
        return False

    def pin(self, call: ToolCall) -> None:
        """Note that the call just streamed has started."""
        self.started.append(call)
        self.kept, self.unkept = len(self.stream), False

    def kept_parts(self) -> list[Part]:
        """Return the reply up to the last started call, even passages that came only as deltas."""
        parts: list[Part] = []
        pieces: dict[int, list[str]] = {}
        growing: dict[type, int] = {}
        for delta in self.stream[: self.kept]:
            if isinstance(delta, TextDelta | ReasoningDelta):
                kind = Text if isinstance(delta, TextDelta) else Reasoning
                if kind not in growing:
                    growing[kind] = len(parts)
                    parts.append(kind(""))
                pieces.setdefault(growing[kind], []).append(delta.text)
                continue
            assert not isinstance(delta, ArgumentsDelta)
            if (index := growing.pop(type(delta), None)) is not None:
                parts[index] = delta
                del pieces[index]
            else:
                parts.append(delta)
            if isinstance(delta, ToolCall):
                growing.clear()
        return [
            evolve(part, text="".join(pieces[i])) if i in pieces else part  # type: ignore[arg-type]
            for i, part in enumerate(parts)
        ]

    def join(
        self, parts: Sequence[Part], running: Sequence[ToolCall]
    ) -> tuple[tuple[Part, ...], dict[int, ToolCall]]:
        """Find each started call in the final reply, or add it: what ran is what is recorded."""
        parts = list(parts)
        free = {i: part for i, part in enumerate(parts) if isinstance(part, ToolCall)}
        places: dict[int, int] = {}
        for fields in ("id", "name", "arguments"), ("id", "name"), ("name", "arguments"):
            for n, streamed in enumerate(self.started):
                for i, call in free.items() if n not in places else ():
                    if all(getattr(call, name) == getattr(streamed, name) for name in fields):
                        places[n] = i
                        del free[i]
                        break
        fixed = {}
        for n, call in enumerate(running):
            if n not in places:
                places[n] = len(parts)
                parts.append(call)
            fixed[places[n]] = evolve(call, replay=getattr(parts[places[n]], "replay", None))
        return tuple(parts), fixed

    def withdraw(self, kept: Sequence[Part] = ()) -> list[Event]:
        """Return the event, if one is needed, that voids what was shown beyond `kept`."""
        return [Withdrawn(kept)] if self.unkept else []

    def unshown(self, parts: Sequence[Part]) -> list[Event]:
        """Return deltas for the reasoning and text of `parts` that were not streamed."""
        events: list[Event] = []
        if text := _rest([p.text for p in parts if isinstance(p, Reasoning)], self.reasoning):
            events.append(ReasoningDelta(text))
        if text := _rest([p.text for p in parts if isinstance(p, Text)], self.text):
            events.append(TextDelta(text))
        return events


def _rest(passages: list[str], shown: int) -> str:
    rest = []
    for text in passages:
        if len(text) > shown:
            rest.append(text[shown:])
        shown = max(shown - len(text), 0)
    return "\n\n".join(rest)
