"""The `batch` tool: one call that stands for many, for models that make only one at a time."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from lash_py import Attachment, Json, Text, ToolCall, ToolResult, ToolSpec, parse_json

MAX_CALLS = 25

BATCH = ToolSpec(
    "batch",
    f"Run up to {MAX_CALLS} independent tool calls at the same time.",
    {
        "type": "object",
        "properties": {
            "tool_calls": {
                "type": "array",
                "items": {
                    "type": "object",
                    "properties": {
                        "tool": {"type": "string", "description": "The tool's name."},
                        "parameters": {"type": "object", "description": "Its arguments."},
                    },
                    "required": ["tool"],
                },
            }
        },
        "required": ["tool_calls"],
    },
)
PROMPT = (
    "To make several tool calls that do not depend on each other, put them in one `batch` call: "
    "they run at the same time. Do not put a batch inside a batch."
)


def _entries(call: ToolCall) -> list[dict[str, Any]]:
    """Return the batch's list, or raise `ValueError` with what to tell the model."""
    try:
        arguments = parse_json(call.arguments or "{}")
    except ValueError as error:
        raise ValueError(f"The arguments are not valid JSON: {error}.") from None
    entries = arguments.get("tool_calls") if isinstance(arguments, dict) else None
    if not isinstance(entries, list) or not entries:
        raise ValueError("tool_calls must be a list of at least one call.")
    for index, entry in enumerate(entries):
        if not (isinstance(entry, dict) and isinstance(entry.get("tool"), str) and entry["tool"]):
            raise ValueError(f'tool_calls[{index}] must be an object with a name under "tool".')
    return entries


def _plan(call: ToolCall, tools: Collection[str]) -> Iterator[tuple[str, ToolCall | str]]:
    """Yield each entry's tool, with its child call or the reason that it has none."""
    for index, entry in enumerate(_entries(call)):
        name, parameters = entry["tool"], entry.get("parameters")
        if index >= MAX_CALLS:
            yield name, f"Not run: a batch holds at most {MAX_CALLS} calls."
        elif name == BATCH.name:
            yield name, "A batch cannot hold another batch."
        elif name not in tools:
            yield name, f"There is no tool {name!r}. The tools are: {', '.join(tools)}."
        else:
            arguments = json.dumps({} if parameters is None else parameters, ensure_ascii=False)
            yield name, ToolCall(f"{call.id}:{index:02}", name, arguments)


def expand(call: ToolCall, tools: Collection[str]) -> list[ToolCall]:
    """Return the child calls to run: none, if the batch is malformed."""
    try:
        return [child for _, child in _plan(call, tools) if isinstance(child, ToolCall)]
    except ValueError:
        return []


def fold(call: ToolCall, tools: Collection[str], results: Mapping[str, ToolResult]) -> ToolResult:
    """Return the batch's one result, with its children's attachments after the JSON."""
    try:
        plan = list(_plan(call, tools))
    except ValueError as error:
        return ToolResult(call.id, call.name, "failure", str(error))
    rows: list[dict[str, Any]] = []
    media: list[Attachment] = []
    for index, (name, child) in enumerate(plan):
        # A child that ran keeps its result even if its tool has gone since, as after a restore.
        result = results.get(f"{call.id}:{index:02}") or ToolResult(
            "", name, "failure", child if isinstance(child, str) else "This call was not run."
        )
        success = result.status == "success"
        rows.append(
            {
                "index": index,
                "tool": name,
                "success": success,
                "status": result.status,
                "duration_ms": _milliseconds(result),
                "result" if success else "error": _value(result),
            }
        )
        media += [part for part in result.content if isinstance(part, Attachment)]
    return ToolResult(call.id, call.name, "success", [Json({"results": rows}), *media])


def _milliseconds(result: ToolResult) -> int:
    return round(min(result.record.duration, 1e12) * 1000) if result.record else 0


def _value(result: ToolResult) -> object:
    values = [
        f"[attached: {part.name or part.media_type}]"
        if isinstance(part, Attachment)
        else (part.text if isinstance(part, Text) else getattr(part, "value", None))
        for part in result.content
    ]
    return values[0] if len(values) == 1 else values
