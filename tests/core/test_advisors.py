import json

import anyio
import pytest

from lash_py import (
    Advice,
    Agent,
    Attachment,
    Message,
    ModelError,
    ModelInfo,
    ModelReply,
    SqliteStore,
    Summariser,
    Text,
    ToolCall,
    ToolOutput,
    ToolResult,
    Transcriber,
    Usage,
    check_history,
    estimate_tokens,
)
from lash_py.testing import ScriptedModel

OVERFLOW = ModelError("too long", kind="context_overflow")
RULES = Message("system", "Rules.")
HEADING = "A summary of the conversation so far:\n\n"


@pytest.fixture(params=["blocking", "trio", "asyncio"])
def run(request):
    def run(agent, prompt, **options):
        if request.param == "blocking":
            return agent.run_sync(prompt, **options)
        return anyio.run(lambda: agent.run(prompt, **options), backend=request.param)

    return run


def chat(turns, start=0):
    """Each message is 104 tokens."""
    return [
        Message(role, f"{role}{n} ".ljust(400, "."))
        for n in range(start, start + turns)
        for role in ("user", "assistant")
    ]


def summary(text):
    return Message("user", HEADING + text)


def test_old_turns_are_summarised_then_reused_then_subsumed(run):
    writer = ScriptedModel([ModelReply("One.", usage=Usage(7, 3)), "Two."])
    model = ScriptedModel(lambda request: "Ok.")
    agent = Agent(model, advise=Summariser(writer, 1000))
    history = [RULES, *chat(5)]
    first = run(agent, "Go.", history=history)
    assert model.requests[0].messages == [
        RULES,
        summary("One."),
        *history[-2:],
        Message("user", "Go."),
    ]
    assert (first.history[:11], first.usage) == (history, Usage(7, 3))
    lines = writer.requests[0].messages[0].text.splitlines()
    assert list(map(json.loads, lines)) == [{m.role: [m.text]} for m in history[1:9]]

    second = run(agent, "More.", history=first.history)
    assert model.requests[1].messages[:5] == model.requests[0].messages
    assert len(writer.requests) == 1

    later = chat(5, start=5)
    run(agent, "Last.", history=second.history + later)
    assert model.requests[2].messages == [
        RULES,
        summary("Two."),
        *later[-2:],
        Message("user", "Last."),
    ]
    assert "One." in writer.requests[1].messages[0].text
    assert "user0" not in writer.requests[1].messages[0].text


@pytest.mark.parametrize(("over", "requests"), [(0, 0), (1, 1)])
def test_the_threshold(over, requests):
    history, writer = chat(5)[:-1], ScriptedModel(["Short."])
    advisor = Summariser(writer, sum(map(estimate_tokens, history)) - over, keep=0)
    model = ScriptedModel(["Ok."])
    Agent(model, advise=advisor).run_sync(None, history=history)
    assert len(writer.requests) == requests
    assert len(model.requests[0].messages) == (2 if over else 9)


def read(size: int) -> str:
    return "x" * size


def test_a_long_run_stays_sendable_and_small(tmp_path):
    model = ScriptedModel([ToolCall("", "read", {"size": 1200})] * 12 + ["Done."])
    advisor = Summariser(ScriptedModel(lambda request: "So far."), 1000)
    with SqliteStore(tmp_path / "db") as store:
        result = Agent(model, [read], advise=advisor, store=store).run_sync("Read.")
    assert (result.text, len(result.calls)) == ("Done.", 12)
    for request in model.requests:
        check_history(request.messages)
        assert request.messages[0].role == "user"
        assert sum(map(estimate_tokens, request.messages)) <= 1000
    assert '{"call":"read"' in advisor.model.requests[0].messages[0].text


def test_an_overflow_is_summarised_away(run):
    model = ScriptedModel([OVERFLOW, "Ok."])
    agent = Agent(model, advise=Summariser(ScriptedModel(["Short."])))
    assert run(agent, "Go.", history=chat(5)).text == "Ok."
    assert model.requests[1].messages == [summary("Short."), *chat(5)[-2:], Message("user", "Go.")]


def test_a_result_that_overflows_is_summarised_but_a_prompt_is_not():
    model = ScriptedModel([ToolCall("", "read", {"size": 9000}), OVERFLOW, "Ok.", OVERFLOW])
    writer = ScriptedModel(["Short."])
    agent = Agent(model, [read], advise=Summariser(writer, 2000))
    assert agent.run_sync("Read.").text == "Ok."
    assert model.requests[2].messages == [summary("Short.")]
    assert agent.run_sync("x" * 9000, check=False).error == OVERFLOW
    assert len(writer.requests) == 1


def test_an_open_clarification_is_not_cut():
    asked = [
        Message("assistant", [ToolCall("1", "book")]),
        Message("tool", [ToolResult("1", "book", "needs_clarification", "When?")]),
        Message("assistant", "When?"),
    ]
    model = ScriptedModel(["Ok."])
    advisor = Summariser(ScriptedModel(["Short."]), 500, keep=0)
    Agent(model, advise=advisor).run_sync("Noon.", history=chat(3)[:-1] + asked)
    assert model.requests[0].messages == [summary("Short."), *asked, Message("user", "Noon.")]


def breaks(request):
    raise OSError("no route")


@pytest.mark.parametrize(
    "script",
    [
        breaks,
        lambda request: ModelError("down", True),
        lambda request: OVERFLOW,
        lambda request: " ",
        lambda request: ModelReply("Half a", "length"),
        lambda request: "x" * 9000,
    ],
)
def test_a_failed_summary_does_not_end_the_run(script, caplog):
    model = ScriptedModel([OVERFLOW, "Ok."])
    agent = Agent(model, advise=Summariser(ScriptedModel(script), 1000))
    result = agent.run_sync("Go.", history=chat(5))
    assert (result.text, len(result.history)) == ("Ok.", 12)
    assert model.requests[0].messages == result.history[:-1]
    assert model.requests[1].messages == result.history[6:-1]
    assert "without a summary" in caplog.text
    assert "oldest turns" in caplog.text


def test_a_transcript_too_long_for_the_summarising_model_goes_in_pieces():
    taken = []

    def write(request):
        if len(text := request.messages[0].text) > 1500:
            return OVERFLOW
        taken.append(text)
        return ModelReply(f"Part {len(taken)}.", usage=Usage(1, 1))

    model, writer = ScriptedModel(["Ok."]), ScriptedModel(write)
    result = Agent(model, advise=Summariser(writer, 1000)).run_sync("Go.", history=chat(5))
    assert model.requests[0].messages[0] == summary(f"Part {len(taken)}.")
    assert result.usage == Usage(len(taken), len(taken))
    assert taken[1].startswith(HEADING + "Part 1.")
    whole = "".join(text.rpartition("It went on:\n\n")[2] for text in taken)
    assert whole == writer.requests[0].messages[0].text


def test_a_summary_whose_turns_were_cut_off_is_subsumed():
    go, orphan = Message("user", "Go."), Message("user", "Old. " * 900, covers=(-9, -2))
    model, advisor = ScriptedModel(["Ok."]), Summariser(ScriptedModel(["New."]), 1000)
    Agent(model, advise=advisor).run_sync(None, history=[go, orphan])
    assert model.requests[0].messages == [summary("New."), go]


def test_a_stream_that_just_stops_is_no_summary(caplog):
    class Cut:
        def stream_sync(self, request):
            yield Text("Half a")

    agent = Agent(ScriptedModel(["Ok."]), advise=Summariser(Cut(), 1000))
    assert len(agent.run_sync("Go.", history=chat(5)).history) == 12
    assert "without a summary: cut" in caplog.text


def test_messages_from_other_advice_are_windowed_not_summarised():
    def swap(kind, ctx):
        return Advice(request_messages=chat(4)[:-1]) if kind == "before_turn" else None

    model, writer = ScriptedModel([OVERFLOW, "Ok."]), ScriptedModel([])
    Agent(model, advise=[swap, Summariser(writer)]).run_sync("Go.", history=chat(5))
    assert (model.requests[1].messages, writer.requests) == (chat(4)[4:-1], [])


def test_bad_arguments():
    with pytest.raises(ValueError, match="keep=9 must be less than threshold=9"):
        Summariser(ScriptedModel([]), 9, keep=9)
    with pytest.raises(TypeError, match="callable"):
        Transcriber("whisper")
    agent = Agent(ScriptedModel([]), advise=Transcriber(lambda audio: None))
    with pytest.raises(TypeError, match="must return a str"):
        agent.run_sync(VOICE)


VOICE, IMAGE = Attachment("audio/wav", b"hello", name="a.wav"), Attachment("image/png", b"png")
HEARD = Text("[Transcript of a.wav]\nhello")


@pytest.mark.parametrize("waits", [False, True])
def test_audio_is_transcribed_once_and_stays_in_the_history(run, waits):
    heard = []

    def transcribe(audio):
        heard.append(audio)
        return audio.data.decode()

    async def later(audio):
        return transcribe(audio)

    model = ScriptedModel([ToolCall("", "read", {"size": 1}), "Hi.", "Bye."])
    agent = Agent(model, [read], advise=Transcriber(later if waits else transcribe))
    first = run(agent, ["Listen:", VOICE, IMAGE, VOICE])
    run(agent, "Again.", history=first.history)
    assert heard == [VOICE]
    assert first.history[0] == Message("user", ["Listen:", VOICE, IMAGE, VOICE])
    for request in model.requests:
        assert request.messages[0] == Message("user", ["Listen:", HEARD, IMAGE, HEARD])
    assert [len(request.messages) for request in model.requests] == [1, 3, 5]


def test_a_model_that_takes_audio_gets_it_until_another_takes_over():
    advisor = Transcriber(lambda audio: audio.data.decode())
    hearing, deaf = ScriptedModel(["Hi."], info=ModelInfo("m", audio=True)), ScriptedModel(["Ok."])
    history = Agent(hearing, advise=advisor).run_sync(VOICE).history
    assert hearing.requests[0].messages == [Message("user", VOICE)]
    Agent(deaf, advise=advisor).run_sync(VOICE, history=history)
    assert [message.parts for message in deaf.requests[0].messages] == [
        (HEARD,),
        (Text("Hi."),),
        (HEARD,),
    ]


def test_a_turn_with_audio_in_a_result_is_replaced_by_its_record():
    def voicemail():
        return ToolOutput([VOICE, IMAGE])

    model = ScriptedModel([[ToolCall("", "voicemail"), ToolCall("", "read", {"size": 2})], "Hi."])
    advisor = Transcriber(lambda audio: audio.data.decode())
    result = Agent(model, [voicemail, read], advise=advisor).run_sync("Check.")
    assert VOICE in result.history[2].parts[0].content
    _, record = model.requests[1].messages
    assert (record.role, record.parts[1:]) == ("user", (IMAGE,))
    calls, first, second = map(json.loads, record.text.splitlines()[1:])
    assert [call["call"] for call in calls["assistant"]] == ["voicemail", "read"]
    assert first["tool"][0]["content"] == [HEARD.text, {"attachment": "image/png"}]
    assert second == {"tool": [{"result": "read", "status": "success", "content": ["xx"]}]}


def test_transcripts_and_text_files_reach_the_summary():
    writer, model = ScriptedModel(["Short."]), ScriptedModel(lambda request: "Ok.")
    advisors = [Transcriber(lambda audio: "hello"), Summariser(writer, 1000)]
    agent = Agent(model, advise=advisors)
    history = agent.run_sync([VOICE, Attachment("text/plain", b"notes")]).history + chat(5)
    agent.run_sync(VOICE, history=history)
    assert model.requests[1].messages == [summary("Short."), Message("user", HEARD)]
    assert (
        'hello",{"attachment":"text/plain","text":"notes"}' in writer.requests[0].messages[0].text
    )
