"""A history as the bytes of a wire's message list, kept up to date one message at a time.

Everything that makes a history sendable anywhere is decided here: ids, the order of results,
attachments that cannot go, system notes and turn-taking. A wire only spells the result.
"""

import re
from collections.abc import Iterable, Iterator
from copy import copy
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from attrs import evolve

from lash_py import Attachment, CallRecord, Json, Message, Opaque, Part, Text, ToolCall, ToolResult

from ._interface import UnsupportedError
from ._json import Object, as_text, dump, from_base64, to_base64
from ._names import Ids

if TYPE_CHECKING:
    from ._wire import Wire

Content: TypeAlias = list[str | Attachment]

GO_ON = "Continue."
_ACKNOWLEDGED = "Noted."
_NO_OUTPUT = "(no output)"
_TEXTUAL = re.compile(r"text/.*|application/(.*\+)?(json|xml|yaml|x-yaml|toml)")
_DATA_URL = re.compile(r"data:([^,]{0,200});base64,")


class Result(NamedTuple):
    """A result ready to send. `content` is never empty, and tells of any status but success."""

    call: ToolCall
    failed: bool
    content: Content


def media_type(item: Attachment) -> str:
    """Return the media type without parameters, in its usual spelling."""
    return item.media_type.partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")


def as_url(item: Attachment) -> str:
    """Return the attachment's URL, or its bytes as one."""
    return item.url or f"data:{media_type(item)};base64,{to_base64(item.data or b'')}"


def from_url(url: str, kind: str) -> Attachment:
    """Return an attachment for `url`, with the bytes themselves if it is a data URL."""
    if match := _DATA_URL.match(url):
        return Attachment(match[1] or kind, from_base64(url[match.end() :]))
    return Attachment(kind, url=url)


def describe(item: Attachment) -> str:
    """Name an attachment for the model, or for an error."""
    label = item.name or item.ref or (item.url or "")[:200]
    return f"attachment {label} ({item.media_type})" if label else f"{item.media_type} attachment"


def plain_text(part: Part) -> str:
    """Return what stands for `part` where only text can go, which may be nothing."""
    if isinstance(part, Text):
        return part.text if part.text.strip() else ""
    if isinstance(part, Json):
        return as_text(part.value)
    return f"[{describe(part)} left out]" if isinstance(part, Attachment) else ""


def joined(content: Content) -> str:
    """Return the text among `content` as one string."""
    return "\n\n".join([item for item in content if isinstance(item, str)])


class Items:
    """The inside of a JSON array of messages, some of which merge with the one before.

    Attributes:
        marks: Where the last two user messages end, just inside their last block.
    """

    def __init__(self, wire: "Wire") -> None:
        self.data = bytearray()
        self.marks = (0, 0)
        self.last = ""  # The role, in our terms, of the last message that gave any items.
        self._wire = wire
        self._open: str | None = None

    def add(self, role: str, items: list[Object]) -> None:
        """Append `items`, which stand for a message with this role."""
        data, wire = self.data, self._wire
        for item in items:
            self.last = role
            merges = self._open is not None and item.get("role") == self._open
            if merges:
                data[-2:] = b"," + dump(item[wire.blocks_key])[1:] + b"}"
            else:
                data += b"," + dump(item) if data else dump(item)
            self._open = item["role"] if item.get("role") in wire.merged_roles else None
            if self._open == "user":
                self.marks = self.marks[0 if merges else 1], len(data) - len(b"}]}")

    def copy(self) -> "Items":
        """Return a copy to which more can be added."""
        other = copy(self)
        other.data = self.data.copy()
        return other


class Encoded(NamedTuple):
    """A history's bytes, and the system text that led it where the wire has no place for that."""

    data: bytes
    marks: tuple[int, int]
    system: str


class Transcript:
    """The `History.fold` state of one codec in one run."""

    def __init__(self, wire: "Wire") -> None:
        self._wire = wire
        self._quirks = wire.quirks
        self._items = Items(wire)
        self._ids = Ids(wire.id_pattern, wire.quirks.id_length)
        self._system = ""
        self._refused: Attachment | None = None
        # The last reply waits here until its results, or the next message, have come.
        self._reply: tuple[Part, ...] = ()
        self._unanswered: dict[str, list[str]] = {}  # The ids as sent, by the ids as stored.
        self._results: dict[str, ToolResult] = {}
        self._appended: list[Message] = []  # What tools asked to have follow their results.

    def add(self, message: Message) -> None:
        """Take the next message."""
        if message.role != "system":
            self._refused = None
        prompt = message.role == "user" and not message.metadata.get("from_tools")
        if message in self._appended:
            self._appended.remove(message)
            prompt = False
        if message.role == "tool":
            for part in message.parts:
                if not isinstance(part, ToolResult) or part.call_id not in self._unanswered:
                    raise UnsupportedError("a result answers no call; see lash_py.check_history")
                self._results[self._unanswered[part.call_id].pop(0)] = part
                self._appended += _appended(part.record) if part.record else ()
                if not self._unanswered[part.call_id]:
                    del self._unanswered[part.call_id]
            if not self._unanswered:
                self._settle(resumed=True)
        elif message.role == "assistant":
            own = self._wire.own
            self._settle(any(isinstance(p, Opaque) and own(p) is not None for p in message.parts))
            self._reply = tuple(
                [self._call(p) if isinstance(p, ToolCall) else p for p in message.parts]
            )
        elif content := self._content(message.parts, prompt):
            self._settle(resumed=False)
            if message.role == "system":
                self._note(content)
            else:
                self._user(self._items, content)

    def value(self) -> Encoded:
        """Return the history so far, ending as the wire needs."""
        if (item := self._refused) is not None:
            how = "as a ref" if item.ref else "by URL" if item.url else "as data"
            raise UnsupportedError(
                f"{self._wire} cannot be sent the {describe(item)} {how}; "
                "convert it, give its bytes, or use a model that takes it"
            )
        items = self._items
        if self._reply or items.last in ("", "assistant"):
            items = items.copy()
            self._turn(items, resumed=True)
            stays = (
                self._quirks.trailing_assistant
                or self._unanswered
                or self._wire.paused(self._reply)
            )
            if not items.last or (items.last == "assistant" and not stays):
                self._user(items, [GO_ON])
        return Encoded(bytes(items.data), items.marks, self._system)

    def _call(self, call: ToolCall) -> ToolCall:
        sent = self._ids.sent(call.id)
        self._unanswered.setdefault(call.id, []).append(sent)
        return call if sent == call.id else evolve(call, id=sent)

    def _settle(self, resumed: bool) -> None:
        if self._reply:
            self._turn(self._items, resumed)
            self._reply, self._unanswered, self._results = (), {}, {}

    def _turn(self, items: Items, resumed: bool) -> None:
        """Write the waiting reply, then its results in call order."""
        wire = self._wire
        media: Content = []
        for parts in _batches(self._reply, wire.max_calls):
            if reply := wire.reply(parts, resumed):
                if not items.last and wire.user_first:
                    self._user(items, [GO_ON])
                items.add("assistant", reply)
            results = [
                self._result(call, media)
                for call in parts
                if isinstance(call, ToolCall) and call.id in self._results
            ]
            if results:
                items.add("tool", wire.results(results))
        if media:
            self._user(items, media)

    def _result(self, call: ToolCall, media: Content) -> Result:
        """Return the result of `call`. Attachments that cannot go inside it join `media`."""
        result = self._results[call.id]
        failed = result.status != "success"
        content = self._content(result.content)
        for index, item in enumerate(content):
            if isinstance(item, Attachment) and (failed or not self._wire.fits_result(item)):
                content[index] = f"[{describe(item)} follows]"
                media += [f"[{describe(item)} from {call.name}]", item]
        if failed:
            content = [f"[{result.status}] {joined(content)}".rstrip()]
        return Result(call, failed, content or [_NO_OUTPUT])

    def _note(self, content: Content) -> None:
        items, text = self._items, joined(content)
        if not text:
            pass
        elif self._quirks.late_system:
            items.add("system", self._wire.system(text))
        elif not items.last:
            self._system = f"{self._system}\n\n{text}" if self._system else text
        else:
            self._user(items, [f"<system>\n{text}\n</system>"])
        if media := [item for item in content if isinstance(item, Attachment)]:
            self._user(items, [*media])

    def _user(self, items: Items, content: Content) -> None:
        if items.last == "tool" and not self._quirks.user_after_tool:
            items.add("assistant", self._wire.reply((Text(_ACKNOWLEDGED),), resumed=False))
        items.add("user", self._wire.user(content))

    def _content(self, parts: Iterable[Part], prompt: bool = False) -> Content:
        content: Content = []
        for part in parts:
            if isinstance(part, Attachment):
                if sendable := self._attachment(part):
                    content.append(sendable)
                    continue
                if prompt:
                    self._refused = self._refused or part
            if text := plain_text(part):
                content.append(text)
        return content

    def _attachment(self, item: Attachment) -> str | Attachment | None:
        try:
            if item.url and _DATA_URL.match(item.url):
                item = evolve(item, url=None, data=from_url(item.url, "").data)
            if self._wire.fits(item):
                return item
            if item.data is not None and _TEXTUAL.fullmatch(media_type(item)):
                return f"[{describe(item)}]\n{item.data.decode('utf-8-sig')}"
        except ValueError:  # Not base64, or not UTF-8.
            pass
        return None


def _appended(record: CallRecord) -> Iterator[Message]:
    for each in (record, *record.children):
        yield from each.output.messages


def _batches(parts: tuple[Part, ...], most: int | None) -> list[tuple[Part, ...]]:
    """Split a reply so that no piece has more than `most` calls."""
    if most is None or len(parts) <= most:
        return [parts]
    calls = [index for index, part in enumerate(parts) if isinstance(part, ToolCall)]
    cuts = calls[most::most]
    return [parts[a:b] for a, b in zip([0, *cuts], [*cuts, len(parts)], strict=True)]
