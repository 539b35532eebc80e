"""What the four codecs share: checking settings, caching the head of the body, and joining it."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, ClassVar, NamedTuple

from lash_py import Attachment, ModelError, ModelReply, ModelRequest, Part, Settings, ToolSpec

from ._decoder import WireDecoder
from ._interface import HttpRequest, Limits, UnsupportedError
from ._json import Object, as_object, as_text, dump, load, merged
from ._names import Names
from ._quirks import Quirks, resolve
from ._transcript import Content, Encoded, Result, Transcript, joined, media_type

# What an effort comes to on models that only take a budget.
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
_BUDGETS |= {"xhigh": 24576, "max": 24576}
_HEADS_KEPT = 8


class _Head(NamedTuple):
    asked: tuple[str, tuple[ToolSpec, ...], Settings]
    data: bytes
    renamed_tools: dict[str, str]


class Wire:
    """The codec for one model on one wire. Any number of runs and threads may share it.

    Attributes:
        issuer: The tag on this codec's replay data.
        quirks: The quirks given, with those of the wire and the model's family filled in.
    """

    name: ClassVar[str]
    decoder_class: ClassVar[type[WireDecoder]]
    messages_key: ClassVar[str] = "messages"
    blocks_key: ClassVar[str] = "content"
    merged_roles: ClassVar[tuple[str, ...]] = ()
    user_first: ClassVar[bool] = False
    max_calls: ClassVar[int | None] = None
    id_pattern: ClassVar[str] = r"[A-Za-z0-9_-]{1,64}"
    refused_in_names: ClassVar[str] = r"[^A-Za-z0-9_-]"
    lacks: ClassVar[tuple[str, ...]] = ()  # The settings that the wire has no place for.
    hosted: ClassVar[Mapping[str, Object | None]] = {}  # None: asked for outside the tool list.
    headers: ClassVar[Mapping[str, str]] = {"content-type": "application/json"}
    sdk_arguments: ClassVar[str] = ""  # The body's fields that the official SDK takes by name.
    endpoint: ClassVar[str]

    def __init__(self, model: str, host: str, stream: bool, quirks: Quirks, limits: Limits) -> None:
        self.model = model
        self.stream = stream
        self.quirks = resolve(quirks, self.name, model)
        self.limits = limits
        self.issuer = f"{self.name}|{host}|{model}"
        self.names = Names(self.refused_in_names)
        self.path = self._path()
        self._heads: tuple[_Head, ...] = ()

    def __repr__(self) -> str:
        return f"codec({self.name!r}, {self.model!r})"

    def __str__(self) -> str:
        return f"{self.model} on {self.name}"

    def encode(self, request: ModelRequest) -> HttpRequest:
        """Return the HTTP request, or raise `UnsupportedError`."""
        history = request.messages.fold(self, lambda: Transcript(self))
        system = request.system
        if history.system:
            system = f"{system}\n\n{history.system}" if system else history.system
        head = self._head((system, request.tools, request.settings))
        if head.renamed_tools:
            self.names.remember(head.renamed_tools)
        body = b"".join([head.data, *self._pieces(history, request.settings), b"]}"])
        return HttpRequest(self.path, dict(self.headers), body)

    def encode_json(self, request: ModelRequest) -> dict[str, Any]:
        """Return the request as keyword arguments for the official SDK."""
        body: Object = load(self.encode(request).body)
        known = self.sdk_arguments.split()
        others = {key: body.pop(key) for key in list(body) if key not in known}
        return body | {"extra_body": others} if others else body

    def decoder(self, status: int = 200, headers: Mapping[str, str] | None = None) -> WireDecoder:
        """Return a decoder for the response that began with this status and these headers."""
        return self.decoder_class(self, status, {} if headers is None else headers)

    def decode_json(self, response: object) -> ModelReply | ModelError:
        """Read an unstreamed response, given as a mapping or an SDK's object. Never raises."""
        return self.decoder().decode(response)

    # What each wire provides. The four that spell messages return items of the message list.

    def fields(self, system: str, tools: tuple[ToolSpec, ...], settings: Settings) -> Object:
        """Return the body without the history."""
        raise NotImplementedError

    def user(self, content: Content) -> list[Object]:
        """Spell a user's message."""
        raise NotImplementedError

    def system(self, text: str) -> list[Object]:
        """Spell a system message."""
        return [{"role": "system", "content": text}]

    def reply(self, parts: tuple[Part, ...], resumed: bool) -> list[Object]:
        """Spell a reply. Unless it is `resumed`, its open hosted calls never get a result."""
        raise NotImplementedError

    def results(self, results: list[Result]) -> list[Object]:
        """Spell the results of one reply."""
        raise NotImplementedError

    def paused(self, parts: tuple[Part, ...]) -> bool:
        """Whether the provider left this reply unfinished, and wants it back as it is."""
        return False

    def fits(self, item: Attachment) -> bool:
        """Whether the attachment can be sent as media."""
        return bool(item.data or item.url) and _among(item, self.quirks.media)

    def _path(self) -> str:
        return self.endpoint

    def _pieces(self, history: Encoded, settings: Settings) -> list[bytes | memoryview]:
        return [history.data]

    # Helpers for the wires.

    def fits_result(self, item: Attachment) -> bool:
        """Whether an attachment that fits can also go inside a result."""
        return _among(item, self.quirks.result_media)

    def own(self, part: Part) -> Object | None:
        """Return the part's replay data, if this codec issued it."""
        replay = getattr(part, "replay", None)
        return replay.data if replay is not None and replay.issuer == self.issuer else None

    def _refusal(self, setting: str, why: str = "") -> UnsupportedError:
        return UnsupportedError(f"{self} does not take {setting}{why and f': {why}'}")

    def _hosted(self, settings: Settings) -> list[Object]:
        tools = [self.hosted[t] if isinstance(t, str) else t for t in settings.hosted_tools]
        return [tool for tool in tools if tool is not None]

    def _reasoning(self, settings: Settings) -> str | int | None:
        """Return the reasoning asked for, in the style that the model takes."""
        asked, style = settings.reasoning, self.quirks.reasoning_style
        if asked is None or asked in (0, "none"):
            return None if asked is None else "none"
        if isinstance(asked, int) and style == "effort":
            raise self._refusal("reasoning as a budget", "give an effort, such as 'medium'")
        if isinstance(asked, str) and style == "budget":
            if asked not in _BUDGETS:
                raise self._refusal(f"reasoning={asked!r}", f"use one of {', '.join(_BUDGETS)}")
            return _BUDGETS[asked]
        return asked

    def _head(self, asked: tuple[str, tuple[ToolSpec, ...], Settings]) -> _Head:
        for head in self._heads:
            if head.asked == asked:
                return head
        system, tools, settings = asked
        self._check(tools, settings)
        fields = self.fields(system if system.strip() else "", tools, settings)
        body = {self.quirks.renamed.get(key, key): value for key, value in fields.items()}
        body = merged(merged(body, self.quirks.extra), settings.extra)
        leading = body[self.messages_key] = body.pop(self.messages_key, [])  # Now the last key.
        renamed = {sent: t.name for t in tools if (sent := self.names.sent(t.name)) != t.name}
        head = _Head(asked, dump(body)[:-2] + (b"," if leading else b""), renamed)
        self._heads = (head, *self._heads[: _HEADS_KEPT - 1])
        return head

    def _check(self, tools: tuple[ToolSpec, ...], settings: Settings) -> None:
        quirks = self.quirks
        for name in (*self.lacks, *quirks.unsupported):
            if getattr(settings, name) not in (None, (), {}):
                raise self._refusal(f"the setting {name}", "leave it unset")
        for tool in settings.hosted_tools:
            if isinstance(tool, str) and tool not in self.hosted:
                known = f"it has {', '.join(self.hosted)}, or give a declaration as a mapping"
                raise self._refusal(f"{tool!r} in hosted_tools", known)
        if (choice := settings.tool_choice) not in (None, "auto", "none"):
            if not quirks.forced_tool:
                raise self._refusal(f"tool_choice={choice!r}", "it cannot be forced to call")
            offered = [tool.name for tool in tools]
            if not (tools or self._hosted(settings) if choice == "required" else choice in offered):
                raise self._refusal(f"tool_choice={choice!r}", "the request has no such tool")
        if tools and settings.response_format and not quirks.output_with_tools:
            raise self._refusal("response_format together with tools")
        if (
            tools
            and settings.reasoning not in (None, 0, "none")
            and not quirks.reasoning_with_tools
        ):
            raise self._refusal("reasoning together with tools", "use the openai-responses wire")


def _among(item: Attachment, patterns: tuple[str, ...] | None) -> bool:
    return any(fnmatchcase(media_type(item), pattern) for pattern in patterns or ())


def valid_arguments(text: str) -> str:
    """Return a call's arguments as text that every server can parse as an object."""
    if (value := as_object(text)) is None:
        return "{}"
    return as_text(value) if "\\ud" in text or "\\uD" in text else text  # Maybe half a pair.


def only_text(content: Content) -> str | None:
    """Return `content` as one string, unless it has attachments."""
    if len(content) == 1 and isinstance(content[0], str):
        return content[0]
    return None if any(isinstance(item, Attachment) for item in content) else joined(content)


def split(text: str, spans: list[Object]) -> list[Object]:
    """Cut a passage back into the provider's blocks. Each span has a `length` and other fields."""
    blocks, start = [], 0
    for span in spans:
        block = dict(span)
        end = start + block.pop("length")
        blocks.append({"text": text[start:end], **block})
        start = end
    return [*blocks, {"text": text[start:]}] if text[start:] else blocks


def object_schema(tool: ToolSpec) -> Object:
    """Return the tool's parameters with the two keywords that providers insist on."""
    return {"type": "object", "properties": {}} | tool.parameters
