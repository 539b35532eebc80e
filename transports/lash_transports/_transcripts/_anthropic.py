"""Anthropic message lists."""

from itertools import groupby

from lash_py import Attachment, FormatError, Message, Part, Reasoning, Text, ToolCall, ToolResult

from .._codecs._json import Object, as_object, given, obj
from ._format import (
    Format,
    Written,
    as_content,
    at_url,
    blocks,
    decoded,
    maybe,
    need,
    text_block,
    without_media,
)


def _is_result(block: object) -> bool:
    return obj(block).get("type") == "tool_result"


class AnthropicFormat(Format):
    """A user's item is a tool message for each result, and a user message for what is between."""

    roles = ("system", "user", "assistant")

    def split(self, item: Object) -> list[Object]:
        """Cut a user's item at its results."""
        if item.get("role") != "user" or not blocks(item):
            return [item]
        groups: list[list[object]] = []
        for results, group in groupby(blocks(item), _is_result):
            run = list(group)
            groups += [[block] for block in run] if results else [run]
        first, *rest = groups
        return [item | {"content": first}, *({"role": "user", "content": more} for more in rest)]

    def read(self, item: Object) -> tuple[Message, Object]:
        """Return the message, and whether its content, or its result's, was an array."""
        if item.get("role") == "tool" or item.get("tool_calls"):
            raise FormatError("this is an OpenAI message; read this list as 'openai-chat'")
        role, parts = self._role(item), self._read_content(item)
        if role == "user" and parts and isinstance(parts[0], ToolResult):
            role, item = "tool", item["content"][0]
        hints = {"blocks": True} if isinstance(item.get("content"), list) else {}
        return Message(role, parts), hints

    def _read_block(self, block: Object, kind: str) -> Part | None:
        what = f"a block of type {kind}"
        if kind == "tool_use":
            return self._call(block, maybe(block, "name", str, what) or "", block.get("input"), {})
        if kind == "tool_result":
            return self._result(block, "tool_use_id", failed=maybe(block, "is_error", bool, what))
        if kind == "thinking":
            data = given(signature=maybe(block, "signature", str, what))
            return Reasoning(need(block, kind, str, what), replay=self._replay(data))
        if kind == "redacted_thinking":
            return Reasoning("", replay=self._replay({"data": need(block, "data", str, what)}))
        if kind not in ("image", "document"):
            return None
        source, name = need(block, "source", dict, what), maybe(block, "title", str, what)
        if source.get("type") == "url":
            guess = "image/jpeg" if kind == "image" else "application/pdf"
            return at_url(need(source, "url", str, what), guess, name)
        if source.get("type") == "base64":
            content = decoded(need(source, "data", str, what), what)
            return Attachment(need(source, "media_type", str, what), content, name=name)
        if source.get("type") == "text":
            return Attachment("text/plain", need(source, "data", str, what).encode(), name=name)
        return None

    def write(self, message: Message, source: Object) -> Object:
        """Return the item. A result's is a user's, which `join` merges with its neighbours."""
        parts = message.parts
        if not source and message.role in ("assistant", "system"):  # These cannot hold media.
            parts = without_media(parts)
        written = [self._write_block(part, source) for part in parts]
        role = "user" if message.role == "tool" else message.role
        return {"role": role, "content": as_content(written, source.get("blocks"))}

    def _write_block(self, part: Part, source: Object) -> Object | None:
        if isinstance(part, ToolCall):
            arguments = as_object(part.arguments) or {}
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
        if isinstance(part, ToolResult):
            failed, parts = part.status != "success", part.content
            if failed and not source:  # An error must be text, and not empty.
                parts = (Text(f"[{part.status}]"), *without_media(parts))
            written = [self._write_block(each, source) for each in parts]
            content = as_content(written, source.get("blocks"))
            block = {"type": "tool_result", "tool_use_id": part.call_id}
            return block | given(content=content, is_error=failed or None)
        if isinstance(part, Reasoning) and (data := self._data(part, source)) is not None:
            if "data" in data:
                return {"type": "redacted_thinking", "data": data["data"]}
            return {"type": "thinking", "thinking": part.text, **data}
        if isinstance(part, Attachment) and part.media_type == "text/plain" and part.data:
            text = part.data.decode(errors="replace")
            inline = {"type": "text", "media_type": "text/plain", "data": text}
            return given(type="document", source=inline, title=part.name)
        return super()._write_block(part, source)

    def join(self, written: list[Written]) -> list[Object]:
        """Put back together what `split` cut, and put a reply's results in one item."""
        items: list[Object] = []
        last: Written | None = None
        for entry in written:
            item = entry[2]
            if last and items[-1]["role"] == item["role"] == "user" and _belongs(last, entry):
                _as_blocks(items[-1]).extend(_as_blocks(item))
                items[-1] = item | items[-1]
            else:
                items.append(item)
            last = entry
        return items


def _belongs(first: Written, second: Written) -> bool:
    before, index = first[1].get("index"), second[1].get("index")
    if index == before and second[1].get("split"):
        return True
    apart = isinstance(before, int) and index == before + 1  # As their author had them.
    return first[0].role == second[0].role == "tool" and not apart


def _as_blocks(item: Object) -> list[Object]:
    if not isinstance(content := item.get("content"), list):
        content = item["content"] = [text_block(content)] if content else []
    return content
