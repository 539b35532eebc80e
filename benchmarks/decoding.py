"""Measure the codecs alone: that decoding is linear, and what a delta costs.

Run `python benchmarks/decoding.py`. Each figure is the least CPU time of a few runs.
"""

import json
import time
from functools import partial

from lash_py import ModelReply
from lash_transports import codec

WIRES = ("openai-chat", "openai-responses", "anthropic", "gemini")
FRAGMENT = "0123456789" * 2
READ = 64 * 1024
MB = 1_000_000


def frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()


def events(wire, is_call):
    """Return a stream's first event, a function from a fragment to its event, and the last."""
    if wire == "openai-chat":

        def chunk(delta, finish=None):
            return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        def call(text, **name):
            return chunk({"tool_calls": [{"index": 0, "function": {**name, "arguments": text}}]})

        if is_call:
            return call("", name="f"), call, chunk({}, "tool_calls")
        return chunk({}), lambda text: chunk({"content": text}), chunk({}, "stop")
    if wire == "openai-responses":
        item = {"type": "function_call", "name": "f"} if is_call else {"type": "message"}
        kind = "function_call_arguments" if is_call else "output_text"
        return (
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            lambda text: {"type": f"response.{kind}.delta", "output_index": 0, "delta": text},
            {"type": "response.completed"},
        )
    if wire == "anthropic":
        block = {"type": "tool_use", "name": "f"} if is_call else {"type": "text"}
        kind, key = ("input_json_delta", "partial_json") if is_call else ("text_delta", "text")
        return (
            {"type": "content_block_start", "index": 0, "content_block": block},
            lambda t: {"type": "content_block_delta", "index": 0, "delta": {"type": kind, key: t}},
            {"type": "message_stop"},
        )
    return (
        {},
        lambda text: {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]},
        {"candidates": [{"finishReason": "STOP"}]},
    )


def reads(wire, size, is_call):
    """Return a stream with `size` bytes of arguments or text, as a socket would give it."""
    if wire == "gemini" and is_call:  # Its calls come whole, so it is the reads that are small.
        call = {"functionCall": {"name": "f", "args": {"a": "x" * size}}}
        data = frame({"candidates": [{"content": {"parts": [call]}, "finishReason": "STOP"}]})
        step = len(FRAGMENT)
    else:
        first, event, last = events(wire, is_call)
        middle = frame(event(FRAGMENT)) * (size // len(FRAGMENT))
        data = frame(first) + frame(event('{"a":"')) + middle + frame(event('"}')) + frame(last)
        step = READ
    return [data[start : start + step] for start in range(0, len(data), step)]


def decode(wire, chunks, size):
    decoder = codec(wire, "m").decoder(200, {})
    for chunk in chunks:
        decoder.feed(chunk)
    reply = decoder.close()
    assert isinstance(reply, ModelReply), reply
    assert len(reply.text or reply.calls[0].arguments) == size + len('{"a":""}')


def bare(chunks):
    """The least that a client can do: split the events and parse each."""
    pending = b""
    for chunk in chunks:
        *blocks, pending = (pending + chunk).split(b"\n\n")
        for block in blocks:
            json.loads(block[block.index(b"data: ") + 6 :].decode())


def seconds(work, runs=5):
    def once():
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(runs))


def main():
    print("| Wire | 1 MB of arguments | 10 MB | Ratio | A text delta | Bare `json.loads` loop |")
    print("|---|--:|--:|--:|--:|--:|")
    for wire in WIRES:
        small, large = (
            seconds(partial(decode, wire, reads(wire, n, True), n)) for n in (MB, 10 * MB)
        )
        text, micros = reads(wire, MB, False), 1e6 * len(FRAGMENT) / MB
        ours, floor = seconds(partial(decode, wire, text, MB)), seconds(partial(bare, text))
        print(
            f"| `{wire}` | {small:.2f} s | {large:.2f} s | {large / small:.1f} "
            f"| {ours * micros:.1f} µs | {floor * micros:.1f} µs |"
        )


if __name__ == "__main__":
    main()
