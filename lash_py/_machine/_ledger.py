"""The only writer of the history. It keeps calls paired and records attached (laws 1 and 4)."""

from collections.abc import Iterable, Sequence
from typing import Any

from attrs import evolve

from .._values._calls import CallRecord, ToolOutput
from .._values._effects import RunResult
from .._values._events import CallUpdated
from .._values._history import History, HistoryError, Log, Pairing, covered
from .._values._messages import Attachment, Json, Message, Text, ToolCall, ToolResult, read_text
from .._values._outcomes import Outcome
from ._ids import CallIds
from ._jobs import NOT_RUN, Jobs
from ._run import Run


class Ledger:
    """The history, with what is derived from it."""

    __slots__ = ("ids", "log", "marked", "pairing")

    def __init__(self, history: Iterable[Message]) -> None:
        self.log, self.pairing, self.ids = Log(), Pairing(), CallIds()
        self.marked = False  # Whether it holds a summary or transcript.
        for index, message in enumerate(history):
            if not isinstance(message, Message):
                raise HistoryError(
                    index,
                    f"a {type(message).__name__} is not a Message; convert it with "
                    "lash_py.from_json or lash_transports.import_messages",
                )
            self.write(message)

    def __len__(self) -> int:
        return self.pairing.size

    def write(self, message: Message) -> None:
        """Append a message, or raise `HistoryError` and change nothing."""
        if message.covers:
            covered(message, self.log.items, len(self))
            self.marked = True
        self.pairing.add(message)
        self.log.items.append(message)
        for part in message.parts:
            if isinstance(part, ToolCall):
                self.ids.add(part.id)
            elif isinstance(part, ToolResult) and part.record:
                for child in part.record.children:
                    self.ids.add(child.call.id)

    def pin(self, messages: Sequence[Message]) -> list[Message]:
        """Check the marks of messages about to be written, and make them relative."""
        pinned = list(messages)
        for offset, message in enumerate(messages):
            if message.covers:
                index = len(self) + offset
                covered(message, [*self.log.items, *messages[:offset]], index)
                relative = [n - index if n >= 0 else n for n in message.covers]
                pinned[offset] = evolve(message, covers=relative)
        return pinned

    def append(self, run: Run, jobs: Jobs, message: Message, stamp: str | None = None) -> None:
        """Write a message made in this run, and report its calls and results."""
        events = []
        if message.role == "tool":
            parts = [self._recorded(jobs, part) for part in message.parts]
            if any(new is not old for new, old in zip(parts, message.parts, strict=True)):
                message = evolve(message, parts=parts)
            events = [
                CallUpdated(part.record.call, "finished", part.record)
                for part in parts
                if part.record and part.call_id not in jobs.by_id
            ]
        elif message.role == "assistant":
            if stamp:
                message = Message(
                    "assistant",
                    message.parts,
                    metadata=message.metadata,
                    covers=message.covers,
                    stamp=stamp,
                )
            for call in message.calls:
                if call.id in self.ids:
                    raise HistoryError(len(self), f"id {call.id!r} is taken; see ctx.identify")
                if call.id not in jobs.by_id:
                    events.append(CallUpdated(call, "announced"))
        self.write(self.pin([message])[0] if message.covers else message)
        run.out += events

    def _recorded(self, jobs: Jobs, result: object) -> ToolResult:
        if not isinstance(result, ToolResult) or result.call_id not in self.pairing.open:
            raise HistoryError(len(self), "a tool message may hold only results of open calls")
        job = jobs.by_id.get(result.call_id)
        if job and job.stage != "finished":
            raise HistoryError(len(self), f"call {result.call_id!r} is still running")
        if job and job.record and result.status == "success" != job.record.status:
            raise HistoryError(len(self), f"call {result.call_id!r} was no success")
        call = self.pairing.open[result.call_id]
        record = jobs.record(call, None if job else _as_output(result))
        return result if result.record is record else evolve(result, record=record)

    def close(self, run: Run, jobs: Jobs) -> None:
        """Give every open call its result, then write the messages that the tools asked for."""
        self._answer_open(run, jobs)
        if unwritten := [job.call for job in jobs.all if job.call.id not in self.ids]:
            self.write(Message("assistant", unwritten))  # Started eagerly, then left out.
            self._answer_open(run, jobs)
        for job in jobs.all:
            assert job.record is not None
            for message in job.record.output.messages:
                self.write(message)

    def _answer_open(self, run: Run, jobs: Jobs) -> None:
        for call in list(self.pairing.open.values()):
            children = [as_result(run, child) for child in jobs.records(call.id)]
            record = jobs.record(call, _fold(children) if children else NOT_RUN)
            self.append(run, jobs, Message("tool", [as_result(run, record)]))

    def report(self, run: Run, outcome: Outcome, jobs: Jobs, **fields: Any) -> RunResult:
        """Return the run's result: the calls are derived from the history, and from `jobs`."""
        calls = [
            record
            for message in self.log.items[run.start :]
            for part in message.parts
            if isinstance(part, ToolResult) and part.record
            for record in (part.record, *part.record.children)
        ]
        calls += [job.record for job in jobs.all if job.record]
        metadata = dict(run.metadata)
        for record in calls:
            metadata.update(record.metadata)
        # A copy, so that keeping a result does not keep the codecs' caches.
        history = History(self.log.items)
        return RunResult(
            outcome, history=history, calls=calls, usage=run.usage, metadata=metadata, **fields
        )


def as_result(run: Run, record: CallRecord) -> ToolResult:
    """Return what the model is told of a record: its content, cut to the cap."""
    content, cap = record.output.content, run.config.max_result_chars
    if len(text := read_text(content)) > cap:
        half = cap // 2
        marker = f"\n[... {len(text) - 2 * half} characters left out ...]\n"
        media = [part for part in content if isinstance(part, Attachment)]
        content = (Text(text[:half] + marker + text[-half:]), *media)
    return ToolResult(record.call.id, record.call.name, record.status, content, record=record)


def _as_output(result: ToolResult) -> ToolOutput:
    match result.content:
        case [Text(value) | Json(value)]:
            return ToolOutput(value, result.status)
        case parts:
            return ToolOutput(parts, result.status)


def _fold(children: list[ToolResult]) -> ToolOutput:
    """A parent's output where its driver gave none."""
    parts = [
        part
        for child in children
        for part in (Text(f"{child.call_id} {child.name}: {child.status}"), *child.content)
    ]
    whole = all(child.status == "success" for child in children)
    return ToolOutput(parts, "success" if whole else "interrupted")
