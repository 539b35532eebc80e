from hypothesis import given, settings
from hypothesis import strategies as st

from lash_transports import SseParser

LINES = [
    b"\xef\xbb\xbfdata: one",
    b"",
    b": a comment",
    b"",
    b"",
    b"event: named",
    b"data: two",
    b"",
    b"id: 7",
    b"data:three",
    b"data",
    b"data:  four",
    b"event:late",
    b"",
    b"event: no data",
    b"",
    "data: \u2028é\x0b\x85".encode(),
    b"",
]
EVENTS = [
    (b"", b"one"),
    (b"named", b"two"),
    (b"late", b"three\n\n four"),
    (b"", "\u2028é\x0b\x85".encode()),
]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 20), max_size=40))
def test_any_line_ending_and_any_split_give_the_same_events(ending, sizes):
    data, parser, events = ending.join(LINES) + ending, SseParser(), []
    for size in [*sizes, len(data)]:
        events += parser.feed(data[:size])
        data = data[size:]
    assert events == EVENTS
    assert parser.close() == []


def test_an_event_is_given_as_soon_as_its_blank_line_begins():
    parser = SseParser()
    assert parser.feed(b"data: a\r\n\r") == [(b"", b"a")]
    assert parser.feed(b"\ndata: b\r") == []
    assert parser.feed(b"\ndata: c\r\n\r\n") == [(b"", b"b\nc")]


def test_an_unfinished_event_is_counted_and_given_at_the_close():
    parser = SseParser()
    assert parser.feed(b"data: a\n\ndata: bc") == [(b"", b"a")]
    assert parser.buffered == len(b"data: bc")
    assert parser.close() == [(b"", b"bc")]
