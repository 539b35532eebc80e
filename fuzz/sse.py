"""However a stream is split, `SseParser` agrees with a line-by-line reading of the standard."""

import re

from lash_transports import SseParser

from .common import splittings


def seeds():
    return [
        b"data: one\n\nevent: two\ndata: 2\n\n",
        b"\xef\xbb\xbfdata:a\r\ndata\r\n\r\n: comment\rid: 1\r\revent:x\ndata:  cut",
    ]


def expected(stream):
    events, name, data = [], b"", []
    for line in [*re.split(rb"\r\n|\r|\n", stream.removeprefix(b"\xef\xbb\xbf")), b""]:
        field, value = re.fullmatch(rb"([^:]*):? ?(.*)", line).groups()
        if not line:
            events += [(name, b"\n".join(data))] if data else []
            name, data = b"", []
        elif field == b"data":
            data.append(value)
        elif field == b"event":
            name = value
    return events


def check(data):
    for chunks in splittings(data):
        parser, events = SseParser(), []
        for chunk in chunks:
            events += parser.feed(chunk)
        last = parser.close()
        assert events + last == expected(data), chunks
        assert len(last) <= 1, "a whole event was held back"
