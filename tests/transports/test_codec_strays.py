"""Events out of order, repeated or of the wrong type, as fuzzing found them."""

import pytest

from lash_py import Message, Text, TextDelta
from lash_transports import codec
from tests.transports import streams as s
from tests.transports.wires import MODELS, WIRES, body, sse


def decode(wire, events):
    """Return the text that was shown, and the outcome."""
    decoder = codec(wire, MODELS[wire]).decoder()
    deltas = decoder.feed(sse(*events))
    return "".join(each.text for each in deltas if isinstance(each, TextDelta)), decoder.close()


@pytest.mark.parametrize("wire", WIRES[:3])
def test_nothing_counts_after_the_last_event(wire):
    decoder = codec(wire, MODELS[wire]).decoder()
    decoder.feed(sse(*s.text(wire, "Hi")))
    assert not decoder.ended
    rest = sse(*s.text(wire, " again"), {"error": {"message": "Late."}})
    decoder.feed(sse(*s.ending(wire)) + b"data: [DONE]\n\n" + rest)
    assert decoder.ended and decoder.feed(rest) == []
    assert (decoder.close().text, decoder.close().usage.output_tokens) == ("Hi", 30)


def test_a_body_that_is_no_stream_is_quoted_however_it_is_split():
    decoder = codec("openai-chat", "m").decoder(200, {"content-type": "text/plain"})
    for byte in b"Please log in":
        decoder.feed(bytes([byte]))
    assert decoder.close().message == "the response is not JSON: 'Please log in'"


def test_a_text_block_that_goes_on_after_a_call_loses_nothing():
    start, one, two, stop = s.text("anthropic", "One.", "Two.")
    events = [start, one, *s.call("anthropic", 0, "f", "{}"), two, stop, *s.ending("anthropic")]
    shown, reply = decode("anthropic", events)
    assert (shown, reply.parts[::2]) == ("One.Two.", (Text("One."), Text("Two.")))


@pytest.mark.parametrize("id", [{"a": 1}, None])
def test_a_hosted_call_with_an_odd_id_does_not_block_the_conversation(id):
    own = codec("anthropic", "m")
    blocks = [{"type": "server_tool_use", "id": id}, {"type": "text", "text": "Hi"}]
    reply = Message("assistant", own.decode_json({"content": blocks}).parts)
    sent = body(own, Message("user", "Go."), reply, Message("user", "And?"))
    assert sent["messages"][1]["content"] == blocks[1:]
