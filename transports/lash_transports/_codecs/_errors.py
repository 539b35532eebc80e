"""What a provider's error means: its kind, whether to try again, and when."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lash_py import ModelError

from ._json import as_text, obj, objects

_MAX_MESSAGE = 2000

# An error inside a 200 has no status of its own: its code or type stands for one.
_STATUSES = {
    r"rate_limit|too_many_requests|resource_exhausted": 429,
    r"authentication|unauthenticated|invalid_api_key|permission": 401,
    r"billing": 402,
    r"overloaded|server_error|api_error|unavailable|internal|timeout|deadline": 500,
    r"invalid|not_found|too_large|too_small|unsupported|bad_?request|failed_precondition": 400,
}
_KINDS = {401: "auth", 402: "quota", 403: "auth", 408: "timeout", 409: "server", 429: "rate_limit"}
_QUOTA = (
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached"
    r"|spend_limit_(exceeded|reached)|credit balance is too low"
)
_PER_MINUTE = r"per min|\btpm\b|rate_limit"
_OVERFLOW = (
    r"context_length_exceeded|prompt is too long|input token count.{0,80}exceeds the maximum"
    r"|maximum context length|reduce the length of the messages|exceed_context_size"
    r"|exceeds? (the )?(available )?context (size|window|limit)"
)
_BLOCKED = r"content_filter|content_policy|moderation_blocked|(cyber|bio)_policy"


def classify(body: Any, status: int, headers: Mapping[str, str]) -> ModelError:
    """Return the error that `body` (JSON or text) reports, in a response with this status."""
    if isinstance(body, list) and body:
        body = body[0]
    error = obj(body).get("error") or body
    fields = obj(error)
    details = objects(fields.get("details"))
    labels = [fields.get(key) for key in ("code", "type", "status")]
    labels += [detail.get("reason") for detail in details]
    codes = " ".join(label for label in labels if isinstance(label, str)).lower()
    message = _message(error) or f"HTTP {status} with no explanation"
    words = f"{codes} {message.lower()}"
    accepted = 200 <= status < 300
    meant = _status_meant(fields, codes) if accepted else status

    retryable = False
    if re.search(_QUOTA, f"{words} {fields.get('details')}") or _daily_quota(details):
        kind = "quota"
    elif meant != 429 and re.search(_OVERFLOW, words) and not re.search(_PER_MINUTE, words):
        kind = "context_overflow"
    elif re.search(_BLOCKED, codes):
        kind = "blocked"
    elif "tool_use_failed" in codes:  # The request was taken, so another sample may do better.
        kind, retryable = "malformed", accepted
    elif "api_key_invalid" in codes:
        kind = "auth"
    else:
        kind = _KINDS.get(meant, "server" if meant >= 500 else "invalid_request")
        advice = None if accepted else headers.get("x-should-retry")
        retryable = advice == "true" if advice else meant in (408, 409, 429) or meant >= 500
    return ModelError(
        message, retryable, kind=kind, status=status, retry_after=_delay(headers, details)
    )


def _message(error: Any) -> str:
    fields = obj(error)
    message = fields.get("message") or fields.get("detail") or error or ""
    text = message if isinstance(message, str) else as_text(message)
    if isinstance(upstream := obj(fields.get("metadata")).get("raw"), str):  # OpenRouter's cause.
        text += f": {upstream}"
    return text.strip()[:_MAX_MESSAGE]


def _status_meant(fields: Mapping[str, Any], codes: str) -> int:
    for key in ("status_code", "code", "status"):
        if re.fullmatch(r"[45]\d\d", number := str(fields.get(key))):
            return int(number)
    return next((n for pattern, n in _STATUSES.items() if re.search(pattern, codes)), 500)


def _daily_quota(details: list[dict[str, Any]]) -> bool:
    violations = (each for detail in details for each in objects(detail.get("violations")))
    return any("PerDay" in str(each.get("quotaId")) for each in violations)


def _delay(headers: Mapping[str, str], details: list[dict[str, Any]]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, TypeError, OverflowError):
        then, now = headers["retry-after"], headers["date"]  # The server's clock, as we have none.
        from email.utils import parsedate_to_datetime as read

        return max((read(then) - read(now)).total_seconds(), 0)
    for detail in details:
        with suppress(KeyError, ValueError):
            return float(str(detail["retryDelay"]).removesuffix("s"))
    return None
