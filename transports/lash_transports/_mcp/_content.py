"""From MCP's tools and content to lash_py's."""

from base64 import b64decode
from typing import Any

from mcp import types

from lash_py import Attachment, Json, Schema, Text, ToolOutput, parse_json


def usable_tool(tool: Any) -> dict[str, Any]:
    """Return what is used of a listed tool: not its hints, which nobody vouches for.

    Raises:
        ValueError: It has no name, or no valid schema for an object.
    """
    if not isinstance(tool, dict) or not isinstance(name := tool.get("name"), str) or not name:
        raise ValueError("it has no name")
    schema, description = tool.get("inputSchema") or {}, tool.get("description")
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise ValueError(f"{name!r}: its input schema is not that of an object")
    schema = {"type": "object", "properties": {}} | schema
    for key in ("properties", "required"):
        if schema.get(key, ()) is None:  # How Go writes an empty map or list.
            schema[key] = {} if key == "properties" else []
    try:
        Schema(schema)
    except ValueError as error:
        raise ValueError(f"{name!r}: {error}") from None
    description = description if isinstance(description, str) else ""
    return {"name": name, "description": description, "inputSchema": schema}


def as_part(block: Any) -> Text | Json | Attachment:
    """Return a block of a result, or the contents of a resource."""
    match block:
        case types.TextContent() | types.TextResourceContents():
            return Text(block.text)
        case types.ImageContent() | types.AudioContent():
            return Attachment(block.mime_type, b64decode(block.data))
        case types.BlobResourceContents():
            media_type = block.mime_type or "application/octet-stream"
            name = str(block.uri).rpartition("/")[2] or None
            return Attachment(media_type, b64decode(block.blob), name=name)
        case types.EmbeddedResource():
            return as_part(block.resource)
    # A link: the server chose the address, so it is shown and never fetched.
    unwanted = {"meta", "annotations", "icons"}
    return Json(block.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=unwanted))


def as_output(result: types.CallToolResult) -> ToolOutput:
    """Return a tool's result. Text that only repeats the structured content is left out."""
    parts, data = list(map(as_part, result.content)), result.structured_content
    if data is not None:
        texts = [part.text for part in parts if isinstance(part, Text)]
        only = next(iter(data.values())) if isinstance(data, dict) and len(data) == 1 else data
        if _repeats(texts, data) or _repeats(texts, only):
            parts = [part for part in parts if not isinstance(part, Text)]
            if only is not data and "result" in data and not _repeats(texts, data):
                data = only  # The SDKs wrap a value that is no object.
        parts.append(Text(data) if isinstance(data, str) else Json(data))
    return ToolOutput(as_value(parts), "failure" if result.is_error else "success")


def as_value(parts: list[Text | Json | Attachment]) -> object:
    """Return parts as a tool would: a single one as the string, data or attachment that it is."""
    if len(parts) != 1:
        return parts or ""
    (part,) = parts
    return part.text if isinstance(part, Text) else getattr(part, "value", part)


def _repeats(texts: list[str], value: Any) -> bool:
    if len(texts) == 1 and _says(texts[0], value):
        return True
    return isinstance(value, list) and len(value) == len(texts) and all(map(_says, texts, value))


def _says(text: str, value: Any) -> bool:
    try:
        return bool(text == value or parse_json(text) == value)
    except ValueError:
        return False
