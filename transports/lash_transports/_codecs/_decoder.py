"""What the four decoders share: framing, limits, errors, and putting parts together in order.

A wire's decoder opens a `Draft` for each part as it begins, writes to it and ends it. Writing
gives text, reasoning and argument deltas at once. A finished part is given out only when all
before it have been, and the final reply is made of those same parts.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from attrs import define, field

from lash_py import (
    ArgumentsDelta,
    Delta,
    ModelError,
    ModelReply,
    Opaque,
    Part,
    Reasoning,
    ReasoningDelta,
    Replay,
    Text,
    TextDelta,
    ToolCall,
    Usage,
)

from ._errors import classify
from ._json import Object, as_object, deeper_than, dump, from_sdk, load, whole
from ._sse import BOM, SseParser

if TYPE_CHECKING:
    from ._wire import Wire

Kind: TypeAlias = Literal["text", "reasoning", "call", "other"]
Stop: TypeAlias = Literal["end", "length", "blocked", "malformed", "unfinished"]

_MAX_ERROR_BODY = 1 << 20
_EXCERPT = 200
_PART_COST = 32  # Charged to the size limit, so that endless empty parts reach it too.


class Failure(Exception):
    """Ends the decoding with this `ModelError`."""


class Ended(Exception):
    """Ends the decoding at the stream's last event. Whatever follows it is ignored."""


@define(eq=False)
class Draft:
    """A part that is still arriving. `data` becomes its replay data, and `after` follows it."""

    kind: Kind
    id: str = ""
    name: str = ""
    index: int = 0
    phase: Literal["commentary", "final"] | None = None
    chunks: list[str] = field(factory=list)
    half: str = ""  # The first half of a surrogate pair, held back until the second comes.
    data: Object = field(factory=dict)
    after: list[Part] = field(factory=list)
    done: bool = False
    _spanned: int = 0
    _checks: int = 16  # Each parses all the arguments, so there must be a last one.

    @property
    def text(self) -> str:
        """All that has been written."""
        return "".join(self.chunks)

    def is_whole_call(self) -> bool:
        """Whether the arguments are known to be a JSON object, and so cannot have been cut off."""
        if not self._checks or not "".join(self.chunks[-4:]).rstrip().endswith("}"):
            return False
        self._checks -= 1
        return as_object(self.text) is not None

    def span(self) -> int:
        """Return how much has been written since the last call of this."""
        start, self._spanned = self._spanned, len(self.chunks)
        return sum(map(len, self.chunks[start:]))


class WireDecoder:
    """Reads one response, as events or as one JSON body. No public method raises.

    Attributes:
        failed: The outcome is certain to be an error.
        ended: The stream's last event has come, so the body need not be read to its end.
    """

    def __init__(self, wire: "Wire", status: int, headers: Mapping[str, str]) -> None:
        self.failed = self.ended = False
        self._wire = wire
        self._limits = wire.limits
        self._status = status
        self._headers = headers
        self._error: ModelError | None = None
        self._sse: SseParser | None = None
        self._body = bytearray()
        self._streamed = False
        self._room = wire.limits.reply_bytes
        self._drafts: list[Draft] = []
        self._calls: list[Draft] = []
        self._parts: list[Part] = []
        self._released = 0
        self._withheld = False
        self._deltas: list[Delta] = []
        self._stop: Stop | None = None
        self._counts: Object = {}
        self._start()

    # What each wire provides.

    def _start(self) -> None:
        """Set up the wire's own state."""

    def _event(self, event: Object) -> None:
        """Take one event of a stream."""
        raise NotImplementedError

    def _response(self, body: Object) -> None:
        """Take an unstreamed response. Unless this calls `_finish`, it was not one."""
        raise NotImplementedError

    def _usage(self, counts: Object) -> Usage:
        """Read the provider's token counts."""
        raise NotImplementedError

    def _done(self) -> None:
        """Take `[DONE]`."""

    # The public methods.

    def feed(self, chunk: bytes) -> list[Delta]:
        """Take the next bytes of the body, split anywhere, and return the deltas they complete."""
        self._attempt(self._feed_events if self._sse else self._feed_body, chunk)
        deltas, self._deltas = self._deltas, []
        return deltas

    def feed_event(self, event: object) -> list[Delta]:
        """Take the next event of a stream: a mapping, an SDK's object, or the text `[DONE]`."""
        self._attempt(self._feed_object, event)
        deltas, self._deltas = self._deltas, []
        return deltas

    def close(self) -> ModelReply | ModelError:
        """Return the outcome, once the body has ended."""
        self._attempt(self._close, None)
        return self._outcome()

    def decode(self, response: object) -> ModelReply | ModelError:
        """Return the outcome of a whole response, given as a mapping or an SDK's object."""
        self._attempt(lambda value: self._whole(self._plain(value)), response)
        return self._outcome()

    # Framing.

    def _attempt(self, step: Callable[[Any], None], value: object) -> None:
        if self.failed or self.ended:
            return
        try:
            step(value)
        except Ended:
            self.ended = True
        except Failure as failure:
            self._error = failure.args[0]
        except RecursionError:
            self._error = self._past("depth").args[0]
        except Exception as error:  # Any field may hold any type, and no response may raise.
            problem = f"the response does not fit the {self._wire.name} wire: {error!r:.200}"
            self._error = self._bad(problem).args[0]
        self.failed = self._error is not None

    def _feed_body(self, chunk: bytes) -> None:
        body = self._body
        # Servers mislabel streams and bodies both ways, so the first bytes decide.
        undecided = len(body) <= len(BOM)
        body += chunk if body else chunk.lstrip()
        if not 200 <= self._status < 300:
            if len(body) > _MAX_ERROR_BODY:
                self._close(None)
        elif undecided and body.removeprefix(BOM)[:1] not in b"{[<" and not BOM.startswith(body):
            self._sse, self._body = SseParser(), bytearray()
            self._feed_events(bytes(body))
        elif len(body) > self._limits.reply_bytes:
            raise self._past("reply_bytes")

    def _feed_events(self, chunk: bytes) -> None:
        assert self._sse is not None
        if events := self._sse.feed(chunk):
            self._take(events)
        elif len(self._body) < _EXCERPT:  # To quote, if this turns out not to be a stream.
            self._body += chunk[:_EXCERPT]
        if self._sse.buffered > self._limits.reply_bytes:
            raise self._past("reply_bytes")

    def _take(self, events: list[tuple[bytes, bytes]]) -> None:
        self._streamed = True
        small = min(2 * self._limits.depth, self._limits.reply_bytes)  # Too short to pass a limit.
        for name, data in events:
            if data[:1] == b"{" or data.lstrip().startswith((b"{", b"[{")):
                try:
                    event = load(data) if len(data) <= small else self._load(data)
                except ValueError:
                    raise self._bad(f"an event is not JSON: {_excerpt(data)}") from None
                if name == b"error":
                    raise self._reported(event)
                if type(event) is dict:
                    self._event(event)
                else:
                    self._events(event)
            elif name == b"error":
                raise self._reported(data.decode(errors="replace"))
            elif data.strip() == b"[DONE]":
                self._done()

    def _events(self, events: list[Any]) -> None:
        for event in events:
            if isinstance(event, dict):
                self._event(event)

    def _feed_object(self, event: object) -> None:
        self._streamed = True
        if event == "[DONE]":
            self._done()
        else:
            self._events([self._plain(event)])

    def _plain(self, value: object) -> Any:
        if deeper_than(value := from_sdk(value), self._limits.depth):
            raise self._past("depth")
        return value

    def _load(self, data: bytes) -> Any:
        if len(data) > self._limits.reply_bytes:
            raise self._past("reply_bytes")
        value, depth = load(data), self._limits.depth
        if data.count(b"{") + data.count(b"[") > depth and deeper_than(value, depth):
            raise self._past("depth")
        return value

    def _close(self, _: None) -> None:
        body = bytes(self._body).removeprefix(BOM)
        if not 200 <= self._status < 300:
            try:
                report = self._load(body.removeprefix(b"data:"))
            except (ValueError, RecursionError, Failure):
                report = body[:_MAX_ERROR_BODY].decode(errors="replace")
            raise self._reported(report)
        if self._sse:
            for event in self._sse.close():
                if _is_whole(event[1]):
                    self._take([event])
        elif body and self._stop is None:
            try:
                value = self._load(body)
            except ValueError:
                if body[:1] == b"<":
                    raise self._bad(f"the response is not JSON: {_excerpt(body)}") from None
            else:
                self._whole(value)
        if self._stop is None:
            kinds = [v for k, v in self._headers.items() if k.lower() == "content-type"]
            if self._sse and not self._streamed and kinds and "event-stream" not in kinds[0]:
                raise self._bad(f"the response is not JSON: {_excerpt(body)}")
            cut = "the response ended before the reply was complete"
            raise Failure(ModelError(cut, True, kind="cut", status=self._status))

    def _whole(self, body: Any) -> None:
        if isinstance(body, list):  # Gemini's stream without SSE, or its error.
            self._events(body)
        elif isinstance(body, dict):
            if body.get("error"):
                raise self._reported(body)
            self._response(body)
        if self._stop is None:
            raise self._bad(f"the response holds no reply: {_excerpt(dump(body))}")

    def _outcome(self) -> ModelReply | ModelError:
        if self._stop is not None and self._released < len(self._drafts):
            self._attempt(self._finish, self._stop)
        return self._error or ModelReply(
            tuple(self._parts), self._stop or "end", usage=self._usage(self._counts)
        )

    # Errors.

    def _reported(self, body: Any) -> Failure:
        headers = {name.lower(): value for name, value in self._headers.items()}
        return Failure(classify(body, self._status, headers))

    def _bad(self, problem: str) -> Failure:
        return Failure(ModelError(problem, True, kind="bad_response", status=self._status))

    def _past(self, limit: str) -> Failure:
        problem = f"the reply is past Limits.{limit}, which is {getattr(self._limits, limit)}"
        return Failure(ModelError(problem, kind="limit", status=self._status))

    # Assembly.

    def _charge(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise self._past("reply_bytes")

    def _kept(self, value: Any) -> Any:
        """Count `value`, which is about to be kept, toward the size limit."""
        self._charge(len(dump(value)))
        return value

    def _open(self, kind: Kind) -> Draft:
        self._charge(_PART_COST)
        self._drafts.append(draft := Draft(kind))
        return draft

    def _open_call(self, call_id: object, name: object) -> Draft:
        if len(self._calls) >= self._limits.calls:
            raise self._past("calls")
        draft = self._open("call")
        draft.index = len(self._calls)
        self._calls.append(draft)
        self._identify(draft, call_id, name)
        return draft

    def _identify(self, call: Draft, call_id: object, name: object) -> None:
        """Fill in what is not yet known of a call."""
        if call_id and not call.id:
            call.id = str(call_id)
            self._charge(len(call.id))
        if name and not call.name:
            call.name = self._wire.names.own(str(name))
            self._charge(len(call.name))

    def _write(self, draft: Draft, text: str) -> None:
        if draft.half or not text.isascii():
            text, draft.half = draft.half + text, ""
            try:
                size = len(text.encode())
            except UnicodeEncodeError:
                if "\ud800" <= text[-1] <= "\udbff":
                    text, draft.half = text[:-1], text[-1]
                size = len((text := whole(text)).encode())
        else:
            size = len(text)
        if not size:
            return
        self._room -= size
        if self._room < 0:
            raise self._past("reply_bytes")
        draft.chunks.append(text)
        if draft.kind == "text":
            self._deltas.append(TextDelta(text))
        elif draft.kind == "reasoning":
            self._deltas.append(ReasoningDelta(text))
        elif draft.kind == "call":
            delta = ArgumentsDelta(text, index=draft.index, id=draft.id, name=draft.name)
            self._deltas.append(delta)

    def _replay(self, data: Object) -> Replay:
        return Replay(self._wire.issuer, data)

    def _add(self, *parts: Part) -> None:
        """Add parts that arrived whole."""
        draft = self._open("other")
        draft.after += parts
        self._end(draft)

    def _note(self, kind: str, value: Any) -> Opaque:
        """Return a part for the host to read, such as citations, which is never sent back."""
        return Opaque({"type": kind, kind: self._kept(value)})

    def _end(self, draft: Draft | None) -> None:
        if draft is None or draft.done:
            return
        if draft.half:
            draft.half = ""
            self._write(draft, "\ufffd")
        draft.done = True
        while self._released < len(self._drafts) and self._drafts[self._released].done:
            for part in self._built(self._drafts[self._released]):
                self._parts.append(part)
                # A call that is given out may be run at once, which a broken reply must not cause.
                if isinstance(part, ToolCall) and self._stop not in (None, "end", "unfinished"):
                    self._withheld = True
                if not self._withheld:
                    self._deltas.append(part)
            self._released += 1

    def _built(self, draft: Draft) -> list[Part]:
        text, replay = draft.text, self._replay(draft.data) if draft.data else None
        if draft.kind == "call":
            return [ToolCall(draft.id, draft.name, text, replay=replay), *draft.after]
        if draft.kind == "other" or not (text or replay):
            return draft.after
        if draft.kind == "text":
            return [Text(text, phase=draft.phase, replay=replay), *draft.after]
        return [Reasoning(text, replay=replay), *draft.after]

    def _finish(self, stop: Stop) -> None:
        """Note that the reply is complete, and end all that is open."""
        self._stop = stop
        for draft in self._drafts[self._released :]:
            self._end(draft)


def _is_whole(data: bytes) -> bool:
    try:
        load(data)
    except ValueError:
        return data.strip() == b"[DONE]"
    return True


def _excerpt(data: bytes) -> str:
    return repr(data[:_EXCERPT].decode(errors="replace"))
