import json

import pytest

from lash_transports import codec
from tests.transports.streams import chunk, ending, text
from tests.transports.wires import WIRES, read, sse


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


def outcome(status, report, wire="openai-chat", **headers):
    data = report if isinstance(report, bytes) else json.dumps(report).encode()
    headers = {name.replace("_", "-").title(): value for name, value in headers.items()}
    return read(codec(wire, "m"), data[:9], data[9:], status=status, headers=headers)[1]


def quotas(*ids):
    return error(code=429, details=[{"violations": [{"quotaId": each} for each in ids]}])


@pytest.mark.parametrize(
    ("status", "report", "kind", "retryable"),
    [
        (400, error(), "invalid_request", False),
        (307, b"", "invalid_request", False),
        (401, error(), "auth", False),
        (400, error(details=[{"reason": "API_KEY_INVALID"}]), "auth", False),
        (402, error(), "quota", False),
        (408, b"", "timeout", True),
        (409, error(), "server", True),
        (429, error(), "rate_limit", True),
        (500, b"\xff\xfe", "server", True),
        (502, b"<html>Bad gateway</html>", "server", True),
        (503, b"[" * 100_000, "server", True),
        (529, error(type="overloaded_error"), "server", True),
        (429, error(code="insufficient_quota"), "quota", False),
        (429, error(code="project_spend_limit_exceeded"), "quota", False),
        (429, error(details={"error_code": "enforced_spend_limit_reached"}), "quota", False),
        (400, error("Your credit balance is too low."), "quota", False),
        (429, quotas("RequestsPerMinute"), "rate_limit", True),
        (429, [quotas("RequestsPerMinute", "RequestsPerDayPerProject")], "quota", False),
        (400, error(code="context_length_exceeded"), "context_overflow", False),
        (400, error("prompt is too long: 9 > 8"), "context_overflow", False),
        (400, error("The input token count (9) exceeds the maximum"), "context_overflow", False),
        (400, {"message": "The maximum context length is 8"}, "context_overflow", False),
        (500, error("It exceeds the available context size"), "context_overflow", False),
        (400, error("Please reduce the length of the messages"), "context_overflow", False),
        (429, error("Please reduce the length of the messages"), "rate_limit", True),
        (413, error("Per minute: reduce the length of the messages"), "invalid_request", False),
        (400, error(code="content_filter"), "blocked", False),
        (400, error(code="tool_use_failed"), "malformed", False),
        (200, error(code=502), "server", True),
        (200, [error(code=400)], "invalid_request", False),
    ],
    ids=lambda value: str(value)[:40],
)
@pytest.mark.parametrize("wire", WIRES)
def test_errors_are_classified(wire, status, report, kind, retryable):
    found = outcome(status, report, wire)
    assert (found.kind, found.retryable, found.status) == (kind, retryable, status)
    assert 0 < len(found.message) <= 2000


def test_the_message_is_the_providers_with_its_cause():
    assert outcome(429, error("Failed", metadata={"raw": "busy"})).message == "Failed: busy"
    assert outcome(404, {"error": "no such model"}).message == "no such model"


def test_the_server_has_the_last_word_on_retrying():
    assert outcome(400, error(), x_should_retry="true").retryable
    assert not outcome(500, error(), x_should_retry="false").retryable


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry_after": "7"}, 7),
        ({"retry_after": "7", "retry_after_ms": "250"}, 0.25),
        ({"retry_after": "Fri, 01 Jan 2027 00:01:00 GMT", "date": "1 Jan 2027 00:00:00 GMT"}, 60),
        ({"retry_after": "soon", "date": "today"}, None),
        ({"retry_after": "nan"}, None),
        ({"retry_after": "-1"}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert outcome(429, error(), **headers).retry_after == seconds


def test_gemini_gives_its_delay_in_the_body():
    assert outcome(429, error(details=[{"retryDelay": "1.5s"}]), "gemini").retry_after == 1.5


def test_an_error_body_is_read_to_its_end_but_not_for_ever():
    decoder = codec("anthropic", "m").decoder(500, {})
    decoder.feed(b"x" * 1000)
    assert not decoder.failed
    decoder.feed(b"x" * (1 << 20))
    assert decoder.failed
    assert decoder.close().kind == "server"


def failed(code):
    return {"type": "response.failed", "response": error(code=code)}


@pytest.mark.parametrize(
    ("wire", "event", "kind", "retryable"),
    [
        ("anthropic", {"type": "error", **error(type="overloaded_error")}, "server", True),
        ("anthropic", {"type": "error", **error(type="rate_limit_error")}, "rate_limit", True),
        ("anthropic", error(type="invalid_request_error"), "invalid_request", False),
        ("openai-responses", {"type": "error", "code": "server_error"}, "server", True),
        ("openai-responses", {"type": "error", **error(code="insufficient_quota")}, "quota", False),
        ("openai-responses", failed("server_is_overloaded"), "server", True),
        ("openai-responses", failed("invalid_prompt"), "invalid_request", False),
        ("openai-responses", failed("context_length_exceeded"), "context_overflow", False),
        ("openai-responses", {"type": "response.failed"}, "server", True),
        ("openai-chat", error(code=429), "rate_limit", True),
        ("openai-chat", error(code=400) | chunk("error"), "invalid_request", False),
        ("openai-chat", error(code="tool_use_failed", status_code=400), "malformed", True),
        ("openai-chat", chunk("insufficient_system_resource"), "server", True),
        ("openai-chat", "busy\nevent: error", "server", True),
        ("gemini", error(code=503, status="UNAVAILABLE"), "server", True),
    ],
)
def test_an_error_inside_a_stream_is_the_outcome(wire, event, kind, retryable):
    decoder = codec(wire, "m").decoder(200, {})
    assert decoder.feed(sse(*text(wire, "So far"), event))
    assert decoder.failed
    decoder.feed(sse(*ending(wire), "[DONE]"))
    assert (decoder.close().kind, decoder.close().retryable) == (kind, retryable)
