import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lash_py import (
    Attachment,
    CallRecord,
    HistoryError,
    Message,
    Reasoning,
    Replay,
    Text,
    ToolCall,
    ToolOutput,
    ToolResult,
    check_history,
    estimate_tokens,
    repair,
    safe_cuts,
    window,
)

quick = settings(derandomize=True, database=None, deadline=None, max_examples=250)
SIGNED = Reasoning("hm", replay=Replay("issuer", {"signature": "s"}))


def user(text, **more):
    return Message("user", text, **more)


def says(*parts):
    return Message("assistant", parts)


def asks(*ids, name="f"):
    return says(*(ToolCall(id, name, "{}") for id in ids))


def result(id, text="ok", status="success", name="f"):
    return ToolResult(id, name, status, text)


def answer(*args, **more):
    return Message("tool", result(*args, **more))


def one_each(message):
    return 1


def test_cuts_never_part_a_call_from_its_results():
    history = [user("q"), asks("a", "b"), answer("a"), answer("b"), says("done"), user("next")]
    assert safe_cuts(history) == [0, 1, 4, 5]
    assert safe_cuts([]) == []


def test_a_clarification_is_whole_until_its_answer_is_acted_on():
    history = [user("add apples"), asks("a"), answer("a", status="needs_clarification")]
    history += [says("Which?"), user("summary", covers=(-4, -4)), says("Well?"), user("Green")]
    assert safe_cuts(history) == [0, 1]
    history += [asks("b"), answer("b"), says("Done"), user("Thanks")]
    assert safe_cuts(history) == [0, 1, 9, 10]


def test_a_clarification_inside_a_batch_counts():
    child = CallRecord(ToolCall("a:00", "f"), ToolOutput("which?", "needs_clarification"))
    record = CallRecord(ToolCall("a", "batch"), ToolOutput("folded"), children=[child])
    folded = Message("tool", ToolResult("a", "batch", "success", "folded", record=record))
    assert safe_cuts([user("q"), asks("a"), folded, says("Which?"), user("Green")]) == [0, 1]


def test_no_cut_shifts_what_a_summary_covers():
    history = [user("q"), says("a"), user("q2"), says("a2")]
    assert safe_cuts([*history, user("sum", covers=(0, 1)), says("b")]) == [0, 5]
    assert safe_cuts([*history, user("sum", covers=(-4, -3)), says("b")]) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("use", [safe_cuts, lambda history: window(history, 10)])
def test_an_invalid_history_is_refused(use):
    with pytest.raises(HistoryError, match="message 1"):
        use([user("q"), asks("a")])


def test_a_window_keeps_the_system_text_and_the_longest_tail():
    history = [Message("system", "s"), user("1"), says("2"), user("3"), says("4"), user("5")]
    assert window(history, 6, size=one_each) == history
    assert window(history, 4, size=one_each) == [history[0], *history[3:]]
    assert window(history, 0, size=one_each) == [history[0], history[5]]


def test_a_window_inside_a_run_opens_with_its_request():
    history = [user("job"), asks("a"), answer("a"), asks("b"), answer("b")]
    assert window(history, 4, size=one_each) == [history[0], *history[3:]]
    assert [m.role for m in window([says("Hello"), user("hi")], 99)] == [
        "user",
        "assistant",
        "user",
    ]


def test_a_window_drops_replay_data_only_when_it_cuts():
    history = [user("1"), says("2"), user("3"), says(SIGNED), says(SIGNED, "4")]
    assert window(history, 5, size=one_each) == history
    assert window(history, 2, size=one_each) == [user("3"), says("4")]


def test_a_window_uses_a_summary_in_place_of_what_it_covers():
    history = [user("long " * 99), says("long " * 99), user("3"), user("sum", covers=(0, 1))]
    assert window(history, 50) == [user("sum"), user("3")]


def test_estimates_follow_what_is_sent():
    assert estimate_tokens(user("x" * 400)) == 104
    assert estimate_tokens(user("語" * 400)) == 304
    assert estimate_tokens(says(Reasoning("x" * 400))) == 4
    assert estimate_tokens(answer("a", "x" * 400)) == 108
    assert estimate_tokens(user(Attachment("image/png", b"x" * 10**6))) == 1004


def mended(*history):
    fixed, repairs = repair(history)
    return list(fixed), [one.index for one in repairs]


def test_a_missing_result_is_interrupted():
    fixed, repairs = repair([user("q"), asks("a", "b"), answer("b"), user("more")])
    assert [(m.parts[0].call_id, m.parts[0].status) for m in fixed[2:4]] == [
        ("b", "success"),
        ("a", "interrupted"),
    ]
    assert list(map(str, repairs)) == [
        "message 1: call 'a' to 'f' had no result; added `interrupted`"
    ]


def test_a_result_out_of_place_moves_to_its_call():
    good = [asks("a"), answer("a"), user("wait")]
    assert mended(asks("a"), user("wait"), answer("a")) == (good, [2])
    assert mended(answer("a"), asks("a"), user("wait")) == (good, [0])


def test_a_copy_is_dropped_but_a_different_second_result_is_kept():
    fixed, indexes = mended(asks("a"), answer("a"), answer("a"), answer("a", "other"))
    assert indexes == [2, 3]
    assert [m.role for m in fixed] == ["assistant", "tool", "user"]
    assert fixed[2].text.endswith("other")


def test_a_repeated_id_is_answered_by_the_nearest_result():
    fixed, _ = mended(asks("a"), user("again"), asks("a"), answer("a", "second"))
    assert fixed[1].parts[0].status == "interrupted"
    assert fixed[3:] == [asks("call_1"), answer("call_1", "second")]


def test_without_ids_results_go_by_name_and_then_order():
    calls = says(ToolCall("", "f"), ToolCall("", "g"), ToolCall("", "f"))
    results = [result("", "G", name="g"), result("", "F1"), result("", "F2", name="")]
    fixed, _ = mended(calls, Message("tool", results))
    texts = {part.call_id: part.text for part in fixed[1].parts}
    assert [texts[call.id] for call in fixed[0].calls] == ["F1", "G", "F2"]


def test_parts_move_to_their_roles_in_order():
    assert mended(asks("a"), user([result("a"), "next"])) == (
        [asks("a"), answer("a"), user("next")],
        [1],
    )
    assert mended(says(ToolCall("a", "f", "{}"), result("a"), "so")) == (
        [asks("a"), answer("a"), says("so")],
        [0],
    )


def test_covers_follow_their_messages_or_are_removed():
    fixed, indexes = mended(user(" "), user("q"), asks("a"), user("sum", covers=(1, 2)))
    assert (fixed[-1].covers, indexes) == ((-3, -1), [0, 2, 3])
    assert mended(user("q"), user("sum", covers=(0, 5))) == ([user("q"), user("sum")], [1])
    assert mended(asks("a"), user("sum", covers=(0, 0)), answer("a"))[0][-1] == user("sum")


def test_repair_takes_a_long_history_with_one_id_throughout():
    fixed, _ = repair([asks("a")] * 5000 + [answer("a")] * 5000)
    assert [m.parts[0].status for m in fixed[1::2]] == ["success"] * 5000


ids, names = st.sampled_from(["", "a", "b", "call_1"]), st.sampled_from(["", "f", "g"])
words = st.integers(0, 50).map("<{}>".format)
statuses = st.sampled_from(["success", "needs_clarification"])
parts = st.one_of(
    st.builds(Text, words),
    st.sampled_from([Text(" "), SIGNED]),
    st.builds(ToolCall, ids, names, words),
    st.builds(ToolResult, ids, names, statuses, words),
)
messages = st.builds(
    Message,
    st.sampled_from(["system", "user", "assistant", "tool"]),
    st.lists(parts, max_size=3),
    covers=st.none() | st.tuples(st.integers(-6, 3), st.integers(-4, 5)),
)
histories = st.lists(messages, max_size=9)


def content(history):
    found = set()
    for part in (part for message in history for part in message.parts):
        found.add(part.arguments if isinstance(part, ToolCall) else part.text.strip())
    return found - {""}


@quick
@given(histories)
def test_any_history_is_mended_once_and_loses_nothing(history):
    fixed, repairs = repair(history)
    check_history(fixed)
    assert repair(fixed) == (fixed, [])
    assert bool(repairs) == (fixed != history)
    assert all(0 <= one.index < len(history) for one in repairs)
    assert content(history) <= content(fixed)


@quick
@given(histories, st.integers(0, 60))
def test_every_cut_and_window_can_be_sent(history, budget):
    history, _ = repair(history)
    for cut in safe_cuts(history):
        check_history(history[cut:])
    kept = window(history, budget)
    check_history(kept)
    assert next((m.role for m in kept if m.role != "system"), "user") == "user"
    assert sum(map(estimate_tokens, kept)) <= budget or kept == window(history, 0)
