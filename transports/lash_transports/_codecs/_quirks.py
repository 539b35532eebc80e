"""How hosts and model families differ, as data."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from attrs import evolve, field, fields_dict, frozen, validators

from lash_py import Settings

FOREIGN_SIGNATURE = "skip_thought_signature_validator"


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _maybe_names(names: str | Iterable[str] | None) -> tuple[str, ...] | None:
    return None if names is None else _names(names)


@frozen(kw_only=True)
class Quirks:
    """What a host or model needs beyond its wire. `None` leaves it to the wire and model family.

    Attributes:
        renamed: Body fields that the host knows by another name, such as
            `{"max_completion_tokens": "max_tokens"}`.
        extra: Merged into every request body, before `Settings.extra`.
        unsupported: The names of `Settings` fields that the host refuses.
        media: The media types that it takes, as patterns such as `image/*`.
        result_media: The ones that it takes inside a tool's result. The rest of `media` follows
            the results as a user's message.
        id_length: Call ids must be exactly this many letters and digits.
        late_system: It takes system messages after the first. If not, they go as marked user text.
        user_after_tool: A user's message may follow a result. If not, a short reply goes between.
        trailing_assistant: A request may end with a reply. If not, the model is asked to go on.
        stream_usage: It takes `stream_options`, without which a Chat stream reports no usage.
        cache_marks: Anthropic requests get `cache_control` marks.
        forced_tool: It takes a `tool_choice` that forces a call.
        output_with_tools: It takes a `response_format` and tools in one request.
        reasoning_with_tools: It takes `reasoning` and tools in one request.
        reasoning_style: How `reasoning` is asked for: by `effort`, by a `budget` in tokens, or
            with `either` (on Chat, OpenRouter's `reasoning` object).
        reasoning_field: A Chat field that every reply with calls must carry, even if empty.
        signed_calls: Calls need Gemini's signature, so another model's get its placeholder.
        encrypted_reasoning: Responses is asked to include its reasoning, so that it can go back.
        default_max_tokens: Sent where the wire needs a cap and `Settings` has none.
    """

    renamed: dict[str, str] = field(factory=dict, hash=False)
    extra: dict[str, Any] = field(factory=dict, hash=False)
    unsupported: tuple[str, ...] = field(
        default=(),
        converter=_names,
        validator=validators.deep_iterable(validators.in_(list(fields_dict(Settings)))),
    )
    media: tuple[str, ...] | None = field(default=None, converter=_maybe_names)
    result_media: tuple[str, ...] | None = field(default=None, converter=_maybe_names)
    id_length: int | None = field(
        default=None, validator=validators.optional(validators.in_(range(6, 41)))
    )
    late_system: bool | None = None
    user_after_tool: bool = True
    trailing_assistant: bool | None = None
    stream_usage: bool = True
    cache_marks: bool = True
    forced_tool: bool | None = None
    output_with_tools: bool | None = None
    reasoning_with_tools: bool | None = None
    reasoning_style: Literal["effort", "budget", "either"] | None = None
    reasoning_field: str | None = None
    signed_calls: bool | None = None
    encrypted_reasoning: bool | None = None
    default_max_tokens: int | None = None


_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_DOCUMENTS = (*_IMAGES, "application/pdf")
_CLAUDE = r"claude-(opus|sonnet|haiku)-"

# Rows of (wire, model pattern, facts). For each field left at None, the first row that has it wins.
_FAMILIES: tuple[tuple[str, str, dict[str, Any]], ...] = (
    ("openai-chat", r"^gpt-(5\.[4-9]|[6-9])", {"reasoning_with_tools": False}),
    ("openai-chat", r"^(models/)?gemini-(?![12]\b)", {"signed_calls": True}),
    (
        "openai-chat",
        "",
        {"media": (*_DOCUMENTS, "audio/wav", "audio/x-wav", "audio/mpeg", "audio/mp3")},
    ),
    ("openai-responses", r"^(ft:)?(gpt-[34]|chatgpt)|-chat", {"encrypted_reasoning": False}),
    ("openai-responses", "", {"media": _DOCUMENTS, "result_media": _DOCUMENTS}),
    ("anthropic", r"claude-3-(opus|sonnet|haiku)", {"default_max_tokens": 4096}),
    ("anthropic", r"claude-3-5", {"default_max_tokens": 8192}),
    (
        "anthropic",
        rf"claude-3|{_CLAUDE}4(-[015])?($|[-@](\d{{8}}|latest))",
        {"reasoning_style": "budget"},
    ),
    ("anthropic", rf"{_CLAUDE}4-6", {"reasoning_style": "either"}),
    ("anthropic", r"claude-(opus|sonnet)-5-5|claude-fable-5-[1-9]", {"forced_tool": False}),
    ("anthropic", r"claude", {"reasoning_style": "effort"}),
    (
        "anthropic",
        "",
        {
            "media": _DOCUMENTS,
            "result_media": _DOCUMENTS,
            "late_system": False,
            "trailing_assistant": False,
            "reasoning_style": "either",
            "default_max_tokens": 16384,
        },
    ),
    (
        "gemini",
        r"gemini-[12]\b",
        {
            "result_media": (),
            "signed_calls": False,
            "output_with_tools": False,
            "reasoning_style": "budget",
        },
    ),
    (
        "gemini",
        "",
        {
            "media": ("image/*", "audio/*", "video/*", "application/pdf"),
            "result_media": ("image/png", "image/jpeg", "image/webp", "application/pdf"),
            "late_system": False,
            "trailing_assistant": False,
            "signed_calls": True,
            "reasoning_style": "either",
        },
    ),
)
_OTHERWISE: dict[str, Any] = {
    "result_media": (),
    "late_system": True,
    "trailing_assistant": True,
    "forced_tool": True,
    "output_with_tools": True,
    "reasoning_with_tools": True,
    "reasoning_style": "effort",
    "signed_calls": False,
    "encrypted_reasoning": True,
}


def resolve(quirks: Quirks, wire: str, model: str) -> Quirks:
    """Return `quirks` with what it leaves open filled in for this wire and model."""
    facts = dict(_OTHERWISE)
    for row_wire, pattern, row in reversed(_FAMILIES):
        if row_wire == wire and re.search(pattern, model):
            facts |= row
    return evolve(quirks, **{k: v for k, v in facts.items() if getattr(quirks, k) is None})
