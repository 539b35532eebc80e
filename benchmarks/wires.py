"""The benchmark's two scripts on the other three wires, event for event as providers send them."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

Events = list[dict[str, Any]]
USAGE = {"input_tokens": 10, "output_tokens": 5}


class Wire(NamedTuple):
    path: bytes
    result_key: bytes
    call: Callable[[str, list[str]], Events]
    text: Callable[[str, int], Events]


def _anthropic(block: dict[str, Any], deltas: Events, stop: str) -> Events:
    message = {"id": "msg_1", "role": "assistant", "model": "bench", "content": [], "usage": USAGE}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": USAGE},
        {"type": "message_stop"},
    ]


def _anthropic_call(call_id: str, pieces: list[str]) -> Events:
    block = {"type": "tool_use", "id": call_id, "name": "add", "input": {}}
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return _anthropic(block, deltas, "tool_use")


def _anthropic_text(text: str, times: int) -> Events:
    deltas = [{"type": "text_delta", "text": text}] * times
    return _anthropic({"type": "text", "text": ""}, deltas, "end_turn")


def _responses(empty: dict[str, Any], kind: str, pieces: list[str], **whole: Any) -> Events:
    item, response = empty | whole | {"status": "completed"}, {"id": "resp_1", "model": "bench"}
    delta = {"type": f"response.{kind}.delta", "item_id": item["id"], "output_index": 0}
    done = response | {"status": "completed", "output": [item], "usage": USAGE}
    return [
        {"type": "response.created", "response": response | {"status": "in_progress"}},
        {"type": "response.output_item.added", "output_index": 0, "item": empty},
        *(delta | {"content_index": 0, "delta": piece} for piece in pieces),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": done},
    ]


def _responses_call(call_id: str, pieces: list[str]) -> Events:
    item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": "add"}
    empty = item | {"arguments": ""}
    return _responses(empty, "function_call_arguments", pieces, arguments="".join(pieces))


def _responses_text(text: str, times: int) -> Events:
    empty = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
    content = [{"type": "output_text", "text": text * times, "annotations": []}]
    return _responses(empty, "output_text", [text] * times, content=content)


def _gemini(parts: Events) -> Events:
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5}
    chunks = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    chunks[-1]["finishReason"] = "STOP"
    return [{"candidates": [c], "usageMetadata": usage, "modelVersion": "bench"} for c in chunks]


def _gemini_call(call_id: str, pieces: list[str]) -> Events:
    return _gemini([{"functionCall": {"name": "add", "args": json.loads("".join(pieces))}}])


def _gemini_text(text: str, times: int) -> Events:
    return _gemini([{"text": text}] * times)


WIRES = (
    Wire(b"/messages ", b'"tool_use_id"', _anthropic_call, _anthropic_text),
    Wire(b"/responses ", b'"function_call_output"', _responses_call, _responses_text),
    Wire(b":streamGenerateContent", b'"functionResponse"', _gemini_call, _gemini_text),
)
