"""Provider message lists move in and out without loss, broken or not."""

import copy
import json

import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from lash_py import (
    Attachment,
    FormatError,
    HistoryError,
    Json,
    Message,
    ModelRequest,
    Opaque,
    Reasoning,
    Replay,
    Text,
    ToolCall,
    ToolResult,
    check_history,
    from_json,
    to_json,
)
from lash_transports import codec, export_messages, import_messages

PNG = {"type": "base64", "media_type": "image/png", "data": "UE5H"}
CACHE = {"cache_control": {"type": "ephemeral"}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def call(id, arguments="{}", **more):
    return {"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}, **more}


def use(id, **more):
    return {"type": "tool_use", "id": id, "name": "f", "input": {"n": 1}, **more}


def result(id, content="ok", **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


CHAT = [
    {"role": "developer", "content": "Be brief."},
    {
        "role": "user",
        "name": "ann",
        "content": [
            text("Look:"),
            {
                "type": "image_url",
                "image_url": {"url": "data:image/png;base64,UE5H", "detail": "low"},
            },
            {"type": "image_url", "image_url": {"url": "https://example.com/a.webp?size=2"}},
            {"type": "input_audio", "input_audio": {"data": "TVAz", "format": "mp3"}},
            {"type": "file", "file": {"filename": "a.pdf", "file_data": "UERG"}},
            {"type": "file", "file": {"file_id": "file-1"}},
        ],
    },
    {
        "role": "assistant",
        "content": None,
        "refusal": None,
        "reasoning_content": "Hmm.",
        "tool_calls": [call("a", '{"n": 1', extra_content={"google": "sig"}), call("b", {"n": 2})],
    },
    {"role": "tool", "tool_call_id": "a", "content": ""},
    {"role": "tool", "tool_call_id": "b", "name": "f", "content": [text("two")]},
    {"role": "assistant", "refusal": "No."},
]
ANTHROPIC = [
    {
        "role": "user",
        "content": [
            text("Look:", **CACHE),
            {"type": "image", "source": PNG},
            {"type": "document", "source": {"type": "url", "url": "https://example.com/a"}},
            {
                "type": "document",
                "source": {"type": "text", "media_type": "text/plain", "data": "é"},
            },
            {"type": "image", "source": {"type": "file", "file_id": "file-1"}},
        ],
    },
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hmm.", "signature": "SIGNATURE"},
            {"type": "redacted_thinking", "data": "REDACTED"},
            {"type": "new_kind", "value": [1, None]},
            text("As cited.", citations=[{"type": "char_location"}]),
            use("a"),
            use("b"),
        ],
    },
    {
        "role": "user",
        "content": [
            result("a", [text("one"), {"type": "image", "source": PNG}], is_error=False),
            result("b", "no", is_error=True, **CACHE),
            text("And?"),
        ],
    },
    {"role": "assistant", "content": "Done."},
]
SAMPLES = {"openai-chat": CHAT, "anthropic": ANTHROPIC}


def indexes(messages):
    return [message.metadata["imported"]["index"] for message in messages]


def test_reading_chat():
    system, user, reply, first, second, refusal = import_messages("openai-chat", CHAT)
    assert (system.role, system.text, refusal.text) == ("system", "Be brief.", "No.")
    assert user.parts[:5] == (
        Text("Look:"),
        Attachment("image/png", b"PNG"),
        Attachment("image/webp", url="https://example.com/a.webp?size=2"),
        Attachment("audio/mpeg", b"MP3"),
        Attachment("application/pdf", b"PDF", name="a.pdf"),
    )
    assert isinstance(user.parts[5], Opaque)
    assert (type(reply.parts[0]), reply.parts[0].text) == (Reasoning, "Hmm.")
    assert [(c.id, c.arguments) for c in reply.calls] == [("a", '{"n": 1'), ("b", '{"n":2}')]
    assert first.parts == (ToolResult("a", "f", "success"),)
    assert second.parts == (ToolResult("b", "f", "success", "two"),)


def test_reading_anthropic():
    messages = import_messages("anthropic", ANTHROPIC)
    assert [m.role for m in messages] == ["user", "assistant", "tool", "tool", "user", "assistant"]
    assert indexes(messages) == [0, 1, 2, 2, 2, 3]
    assert messages[1].calls[0] == ToolCall("a", "f", '{"n":1}')
    assert messages[2].parts[0].content == (Text("one"), Attachment("image/png", b"PNG"))
    assert messages[3].parts == (ToolResult("b", "f", "failure", "no"),)


@pytest.mark.parametrize("format", SAMPLES)
def test_a_round_trip_through_storage_loses_nothing(format):
    items = copy.deepcopy(SAMPLES[format])
    messages = import_messages(format, items)
    check_history(messages)
    stored = from_json(json.loads(json.dumps(to_json(messages), sort_keys=True)))
    exported = export_messages(format, stored)
    assert exported == items == SAMPLES[format]
    assert json.dumps(to_json(messages)).count("UE5H") == json.dumps(items).count("UE5H")
    exported[1]["content"][2]["type"] = "changed"
    assert export_messages(format, stored) == items


def test_thinking_goes_back_only_to_the_model_that_is_named():
    opus, haiku = codec("anthropic", "claude-opus-5"), codec("anthropic", "claude-haiku-5")

    def sent(to, **options):
        messages = import_messages("anthropic", ANTHROPIC, **options)
        return to.encode_json(ModelRequest(messages=messages))["messages"][1]["content"]

    assert sent(opus, issuer=opus.issuer)[:3] == ANTHROPIC[1]["content"][:3]
    for blocks in (sent(haiku, issuer=opus.issuer), sent(opus)):
        assert [block["type"] for block in blocks] == ["text", "tool_use", "tool_use"]


def test_chat_reasoning_goes_back_to_the_model_that_is_named():
    model = codec("openai-chat", "deepseek-reasoner")
    messages = import_messages("openai-chat", CHAT, issuer=model.issuer)
    reply = model.encode_json(ModelRequest(messages=messages))["messages"][2]
    assert reply["reasoning_content"] == "Hmm."
    assert reply["tool_calls"][0]["extra_content"] == {"google": "sig"}


@pytest.mark.parametrize(
    ("format", "items", "at"),
    [
        ("openai-chat", CHAT[:4] + CHAT[5:], 2),
        ("openai-chat", CHAT[:2] + CHAT[3:], 2),
        ("openai-chat", [CHAT[0], {"role": "assistant", "tool_calls": [call(None)]}], 1),
        ("anthropic", [*ANTHROPIC, {"role": "user", "content": [result("a")]}], 4),
        ("anthropic", [{"role": "assistant", "content": [use("a"), use("a"), result("a")]}], 0),
        (
            "anthropic",
            [
                {"role": "assistant", "content": [use("a")]},
                {"role": "user", "content": [text("First"), result("a")]},
            ],
            0,
        ),
    ],
)
def test_broken_pairing_is_kept_and_can_be_traced_to_its_item(format, items, at):
    messages = import_messages(format, items)
    with pytest.raises(HistoryError) as caught:
        check_history(messages)
    assert indexes(messages)[caught.value.index] == at
    assert export_messages(format, messages) == items


def test_edits_win_and_the_rest_of_the_item_survives():
    items = [
        {"role": "assistant", "content": [text(""), use("a"), use("a", **CACHE), use(None)]},
        {"role": "user", "content": [text("Well?", **CACHE), result("a")], "note": 1},
    ]
    reply, user, first = import_messages("anthropic", items)
    _, a, b, c = reply.parts
    mended = [
        evolve(reply, parts=[a, evolve(b, id="b"), evolve(c, id="c")]),
        Message("tool", ToolResult("b", "f", "not_run")),
        first,
        user,
    ]
    assert export_messages("anthropic", mended) == [
        {"role": "assistant", "content": [use("a"), use("b", **CACHE), use("c")]},
        {
            "role": "user",
            "content": [
                result("b", "[not_run]", is_error=True),
                result("a"),
                text("Well?", **CACHE),
            ],
            "note": 1,
        },
    ]


OWN = [
    Message("user", ["Look:", Attachment("image/png", b"PNG"), Attachment("video/mp4", ref="v1")]),
    Message(
        "assistant",
        [
            Reasoning("Hmm.", replay=Replay("opus", {"signature": "SIGNATURE"})),
            Opaque({"type": "secret"}, replay=Replay("another")),
            ToolCall("a", "f", '{"n": 1}'),
            ToolCall("b", "f", "{"),
        ],
    ),
    Message(
        "tool",
        [
            ToolResult("a", "f", "success", [Json([1]), Attachment("image/png", b"PNG")]),
            ToolResult("b", "f", "denied", "Not now."),
        ],
    ),
    Message("assistant", ["One.", "Two."]),
]
LEFT_OUT = text("[attachment v1 (video/mp4) left out]")


def test_writing_our_own_history_as_chat():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}}
    assert export_messages("openai-chat", OWN) == [
        {"role": "user", "content": [text("Look:"), image, LEFT_OUT]},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [call("a", '{"n": 1}'), call("b", "{")],
        },
        {"role": "tool", "tool_call_id": "a", "content": "[1]\n\n[image/png attachment]"},
        {"role": "tool", "tool_call_id": "b", "content": "[denied]\n\nNot now."},
        {"role": "user", "content": [text("[image/png attachment from f]"), image]},
        {"role": "assistant", "content": "One.\n\nTwo."},
    ]


def test_writing_our_own_history_as_anthropic():
    image = {"type": "image", "source": PNG}
    denied = result("b", [text("[denied]"), text("Not now.")], is_error=True)
    assert export_messages("anthropic", OWN) == [
        {"role": "user", "content": [text("Look:"), image, LEFT_OUT]},
        {"role": "assistant", "content": [use("a"), use("b", input={})]},
        {"role": "user", "content": [result("a", [text("[1]"), image]), denied]},
        {"role": "assistant", "content": [text("One."), text("Two.")]},
    ]
    thinking = export_messages("anthropic", OWN, issuer="opus")[1]["content"][0]
    assert thinking == ANTHROPIC[1]["content"][0]


@pytest.mark.parametrize(("old", "new"), [tuple(SAMPLES), tuple(SAMPLES)[::-1]])
def test_one_format_to_the_other_keeps_pairs_and_no_secrets(old, new):
    items = export_messages(new, import_messages(old, SAMPLES[old]))
    messages = import_messages(new, items)
    check_history(messages)
    assert [c.id for message in messages for c in message.calls] == ["a", "b"]
    assert not any(word in json.dumps(items) for word in ("SIGNATURE", "REDACTED", "sig", "file-1"))


def test_sdk_objects_read_like_mappings():
    from anthropic.types import ToolUseBlock
    from openai.types.chat import ChatCompletionMessage

    item = {"role": "assistant", "tool_calls": [call("a")]}
    objects = [ChatCompletionMessage(**item)]
    assert import_messages("openai-chat", objects) == import_messages("openai-chat", [item])
    [reply] = import_messages(
        "anthropic", [{"role": "assistant", "content": [ToolUseBlock(**use("a"))]}]
    )
    assert export_messages("anthropic", [reply]) == [{"role": "assistant", "content": [use("a")]}]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("format", "item", "says"),
    [
        ("openai-chat", "Hi", "an object with a role, got str"),
        ("openai-chat", {"content": "Hi"}, "the role is None"),
        ("openai-chat", {"role": "user", "content": 1}, "'content' must be"),
        ("openai-chat", {"role": "user", "content": ["Hi"]}, "with a 'type'"),
        ("openai-chat", {"role": "assistant", "tool_calls": [{"id": "a"}]}, "'function' of a"),
        ("openai-chat", {"role": "function", "content": "1"}, "obsolete"),
        ("openai-chat", ANTHROPIC[1], "read this list as 'anthropic'"),
        ("anthropic", CHAT[2], "read this list as 'openai-chat'"),
        ("anthropic", {"role": "user", "content": [result("a", [use("b")])]}, "cannot hold calls"),
        ("anthropic", {"role": "user", "content": [text(None)]}, "'text' of a text block"),
        (
            "anthropic",
            {"role": "user", "content": [{"type": "image", "source": PNG | {"data": "é!"}}]},
            "not base64",
        ),
        ("anthropic", {"role": "user", "content": "", "x": nested(5000)}, "levels deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_item_is_named_with_its_cause(format, item, says):
    with pytest.raises(FormatError, match=f"message 1: .*{says}"):
        import_messages(format, [{"role": "user", "content": "Hi"}, item])


def test_a_whole_request_is_not_a_list():
    with pytest.raises(FormatError, match="a list of messages"):
        import_messages("anthropic", {"messages": []})


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(SAMPLES)), st.randoms(use_true_random=True))
def test_any_damage_is_refused_or_survives_the_round_trip(format, random):
    items = copy.deepcopy(SAMPLES[format])
    for _ in range(random.randint(1, 3)):
        (owner, key), (other, name) = random.choices(list(places(items)), k=2)
        value = random.choice([None, "", " ", 7, True, [], {}, "user", *[other[name]] * 8])
        if random.random() < 0.25:
            del owner[key]
        elif isinstance(owner, list):
            owner.insert(key, copy.deepcopy(value))
        else:
            owner[key] = copy.deepcopy(value)
    try:
        messages = import_messages(format, items)
    except FormatError as error:
        assert str(error).startswith("message ")
    else:
        assert export_messages(format, messages) == items
        for other in SAMPLES:
            json.dumps(export_messages(other, messages))
