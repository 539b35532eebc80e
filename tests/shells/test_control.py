"""Events, steering, approvals, pausing, wrappers, eager calls, advice and budgets."""

import json
import threading
from contextlib import contextmanager

import anyio
import pytest

from lash_py import (
    Advice,
    Agent,
    AlwaysApproved,
    CallUpdated,
    ModelReply,
    ProtocolError,
    Reasoning,
    Resume,
    Retrying,
    Settings,
    TextDelta,
    ToolContext,
    ToolOutput,
    ToolProgress,
    ToolSpec,
    Usage,
    Watch,
    tool,
)
from lash_py.testing import ScriptedModel
from tests.shells.parts import ADD, add, at, batch, call, roles, statuses, told, wait, when
from tests.support.server import Stall, chat, status

both_kinds = pytest.mark.parametrize("kind", ["sync", "async", "awaitable"])


def of_kind(kind, function):
    async def later(*args):
        await anyio.lowlevel.checkpoint()
        return function(*args)

    return {"sync": function, "async": later, "awaitable": lambda *args: later(*args)}[kind]


@tool(approval=True)
def pay(to: str) -> str:
    """Pay someone."""
    return f"paid {to}"


def pays(*names):
    return [call("pay", name, to=name) for name in names]


def test_events_come_in_order(shell, serve):
    server = serve([Reasoning("Hm."), "Adding.", ADD], "It is five.")
    result = shell.stream(Agent(server.model, [add]), "Go")
    names = [e.stage if isinstance(e, CallUpdated) else type(e).__name__ for e in shell.events]
    names = [name for name in names if name != "PassageEnded"]
    assert " ".join(names) == (
        "RunStarted TurnStarted ReasoningDelta TextDelta ArgumentsDelta ArgumentsDelta "
        "UsageUpdated announced started finished TurnEnded "
        "TurnStarted TextDelta TextDelta UsageUpdated TurnEnded RunEnded"
    )
    assert result.usage == Usage(20, 10)


def test_a_delta_is_shown_before_the_reply_is_whole(shell, serve):
    server = serve(chat("First, and then the rest.").stall(1, stall := Stall()))
    result = shell.stream(
        Agent(server.model), "Go", lambda _, event: type(event) is TextDelta and stall.release()
    )
    assert "".join(event.text for event in shell.seen(TextDelta)) == result.text


def test_progress_is_shown_while_the_tool_runs(shell):
    shown = threading.Event()

    def work(ctx: ToolContext):
        ctx.progress("half", done=1, total=2)
        wait(shown)

    agent = Agent(ScriptedModel([call("work"), "Done."]), [work])
    result = shell.stream(agent, "Go", lambda _, event: type(event) is ToolProgress and shown.set())
    assert shell.seen(ToolProgress) == [ToolProgress("work", "half", done=1, total=2)]
    assert statuses(result) == ["success"]


@pytest.mark.parametrize("method", ["stream", "stream_sync"])
def test_a_slow_consumer_slows_the_stream(shell, method):
    made, leads = [], []

    def stream_sync(self, request):
        for n in range(1500):
            made.append(n)
            yield TextDelta(str(n))
        yield ModelReply("Done.")

    async def stream(self, request):
        for item in stream_sync(self, request):
            yield item

    def on(run, event):
        if isinstance(event, TextDelta):
            leads.append(len(made) - int(event.text))

    shell.stream(Agent(type("Fast", (), {method: locals()[method]})()), "Go", on)
    assert len(leads) == 1500 and max(leads) < 400


def test_steering_from_a_thread_comes_after_the_results(shell):
    started, steered = threading.Event(), threading.Event()

    def slow():
        started.set()
        wait(steered)

    when(started, lambda: (shell.live.steer("In French."), steered.set()))
    model = ScriptedModel([call("slow"), "Voilà."])
    result = shell.stream(Agent(model, [slow]), "Go")
    assert roles(result) == ["user", "assistant", "tool", "user", "assistant"]
    assert model.requests[1].messages[-1].text == "In French."


def test_steering_during_the_answer_starts_another_turn(shell, serve):
    server = serve(chat("Hello.").stall(1, stall := Stall()), "Bonjour.")

    def on(run, event):
        if event == TextDelta("Hello."):
            run.steer("In French.")
            stall.release()

    result = shell.stream(Agent(server.model), "Go", on)
    assert [m.text for m in result.history] == ["Go", "Hello.", "In French.", "Bonjour."]


def test_steering_from_many_threads_is_kept_or_refused_but_never_lost(shell):
    accepted, threads = [], []

    def steer(run, name):
        for n in range(50):
            try:
                run.steer(f"{name}-{n}")
            except ProtocolError:
                return
            accepted.append(f"{name}-{n}")

    def on(run, event):
        if not threads:
            threads.extend(threading.Thread(target=steer, args=(run, n)) for n in range(4))
            for thread in threads:
                thread.start()

    result = shell.stream(Agent(ScriptedModel(lambda _: "Yes."), max_turns=500), "Go", on)
    for thread in threads:
        thread.join()
    assert sorted(m.text for m in result.history[1:] if m.role == "user") == sorted(accepted)


def test_another_task_steers_and_decides(async_shell):
    agent = Agent(ScriptedModel([pays("ann"), "Paid."]), [pay])

    async def act(run):
        await anyio.wait_all_tasks_blocked()
        run.steer("Be brief.")
        run.decide("ann", "approve")

    async def main():
        async with agent.stream("Go", pause=False) as run, anyio.create_task_group() as tasks:
            async for event in run:
                if at(event, "awaiting_approval"):
                    tasks.start_soon(act, run)
        return run.result

    result = async_shell.on_loop(main)
    assert (told(result), result.history[-2].text) == (["paid ann"], "Be brief.")


@both_kinds
def test_the_approve_callback_decides_each_call(shell, kind):
    verdicts = {
        "a": True,
        "b": False,
        "c": ("reject", "Too much."),
        "d": "approve",
        "e": (False, "No."),
    }
    approve = of_kind(kind, lambda call, ctx: ctx.deps[call.id])
    agent = Agent(ScriptedModel([pays(*verdicts), "Done."]), [pay], approve=approve)
    result = shell.run(agent, "Go", deps=verdicts)
    assert statuses(result) == ["success", "denied", "denied", "success", "denied"]
    assert "Too much." in told(result)[2] and "No." in told(result)[4]


def test_other_calls_go_on_and_decisions_come_in_any_order_from_a_thread(shell):
    added = threading.Event()

    def decide():
        shell.live.decide("bob", "reject", "Not Bob.")
        shell.live.decide("bob", "approve")  # Late, so ignored.
        shell.live.decide("ann", "approve")

    when(added, decide)
    agent = Agent(ScriptedModel([[*pays("ann", "bob"), ADD], "Done."]), [pay, add])
    result = shell.stream(agent, "Go", lambda _, e: at(e, "finished") and added.set(), pause=False)
    assert told(result) == ["paid ann", "The call was rejected. Not Bob.", "5"]


def test_approve_always_covers_waiting_and_later_calls(shell):
    def on(run, event):
        if at(event, "awaiting_approval") and event.call.id == "bob":
            run.decide("bob", "approve_always")

    agent = Agent(ScriptedModel([pays("ann", "bob"), pays("cy"), "Done."]), [pay])
    assert statuses(shell.stream(agent, "Go", on)) == ["success"] * 3
    assert shell.seen(AlwaysApproved) == [AlwaysApproved("pay")]


def test_a_decision_stops_the_callback_that_was_asking(shell):
    asking, stopped = threading.Event(), threading.Event()

    async def approve(call, ctx):
        asking.set()
        try:
            await anyio.sleep_forever()
        finally:
            stopped.set()

    @tool(approval=True)
    def check():
        wait(stopped)

    when(asking, lambda: shell.live.decide("check", True))
    agent = Agent(ScriptedModel([call("check"), "Done."]), [check], approve=approve)
    assert statuses(shell.stream(agent, "Go")) == ["success"]


def test_approvals_inside_a_batch(shell, serve):
    def on(run, event):
        if at(event, "awaiting_approval"):
            run.decide(event.call.id, "ann" in event.call.arguments)

    calls = batch(("pay", {"to": "ann"}), ("pay", {"to": "bob"}), ("add", {"a": 1, "b": 1}))
    result = shell.stream(Agent(serve(calls, "Done.").model, [pay, add]), "Go", on)
    folded = json.loads(told(result)[0])["results"]
    assert [each["status"] for each in folded] == ["success", "denied", "success"]


def test_a_wrong_decision_is_refused_and_changes_nothing(shell):
    def on(run, event):
        if at(event, "awaiting_approval"):
            with pytest.raises(ProtocolError, match=r"no call 'nobody'.*\['ann'\]"):
                run.decide("nobody", "approve")
            with pytest.raises(ValueError, match="approve_always"):
                run.decide("ann", "yes")
            with pytest.raises(ProtocolError, match="needs a decision"):
                run.answer("ann", "paid")

    result = shell.stream(Agent(ScriptedModel([pays("ann")]), [pay]), "Go", on)
    assert result.outcome == "paused"


@pytest.mark.parametrize("approve", [None, lambda call, ctx: None])
def test_with_nobody_to_ask_the_run_pauses_and_resumes_from_a_snapshot(shell, serve, approve):
    server = serve([ADD, *pays("ann", "bob")], "Done.")

    def agent():
        return Agent(server.model, [add, pay], approve=approve)

    result = shell.run(agent(), "Go")
    assert (result.outcome, [e.call.id for e in result.pending]) == ("paused", ["ann", "bob"])
    snapshot = json.loads(json.dumps(result.snapshot))
    result = shell.resume(agent(), snapshot, decisions={"bob": "approve"})
    assert (result.outcome, [e.call.id for e in result.pending]) == ("paused", ["ann"])
    result = shell.stream(agent(), Resume(result.snapshot, decisions={"ann": ("reject", "No.")}))
    assert (result.text, told(result)) == ("Done.", ["5", "The call was rejected. No.", "paid bob"])


def test_a_call_that_is_answered_elsewhere(shell):
    agent = Agent(ScriptedModel([[call("locate"), ADD], "Oslo."] * 2), [ToolSpec("locate"), add])
    paused = shell.run(agent, "Go")
    assert [effect.call.name for effect in paused.pending] == ["locate"]
    resumed = shell.resume(agent, paused.snapshot, results={"locate": "Oslo"})
    live = shell.stream(
        agent, "Go", lambda run, e: at(e, "started", "locate") and run.answer("locate", "Oslo")
    )
    assert told(resumed) == told(live) == ["Oslo", "5"]


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_wrap_tool_guards_and_caches(shell, kind):
    ran, cache = [], {}

    def plain(n: int):
        ran.append(n)
        return n

    async def later(n: int):
        return plain(n)

    def known(effect):
        return (
            ToolOutput("No.", "denied")
            if effect.arguments["n"] < 0
            else cache.get(str(effect.arguments))
        )

    def wrap(effect, proceed, ctx):
        return known(effect) or cache.setdefault(str(effect.arguments), proceed())

    async def wrap_async(effect, proceed, ctx):
        return known(effect) or cache.setdefault(str(effect.arguments), await proceed())

    first = [call("plain", n=1), call("later", n=2), call("plain", "bad", n=-1)]
    model = ScriptedModel([first, batch(("later", {"n": 2})), "Done."])
    agent = Agent(model, [plain, later], wrap_tool=wrap if kind == "sync" else wrap_async)
    result = shell.run(agent, "Go")
    assert (told(result)[:3], sorted(ran)) == (["1", "2", "No."], [1, 2])
    assert result.calls[-1].output.value == 2


def test_a_wrapper_that_raises_fails_the_call(shell):
    agent = Agent(ScriptedModel([ADD, "Oh."]), [add], wrap_tool=lambda *_: 1 / 0)
    assert told(shell.run(agent, "Go")) == ["ZeroDivisionError: division by zero"]


def test_a_slow_wrapper_cannot_start_its_tool_after_a_cancel(shell):
    checking, release, done, ran = threading.Event(), threading.Event(), threading.Event(), []

    def wrap(effect, proceed, ctx):
        checking.set()
        wait(release)
        proceed()
        done.set()

    when(checking, lambda: shell.live.cancel())
    tools = [tool(lambda: ran.append(1), name="act")]
    shell.stream(Agent(ScriptedModel([call("act")]), tools, wrap_tool=wrap), "Go")
    release.set()
    wait(done)
    assert ran == []


@pytest.mark.parametrize("then", ["ends", "breaks"])
def test_an_eager_tool_starts_during_the_stream_and_exactly_once(shell, serve, then):
    stall, ran = Stall(), []

    @tool(eager=True)
    def look():
        ran.append(1)
        stall.release()
        return "seen"

    reply = chat(call("look"), ADD)  # The second call's first step completes the first call.
    server = serve((reply if then == "ends" else reply.drop(3)).stall(3, stall), "Done.")
    result = shell.stream(Agent(server.model, [look, add]), "Go")
    assert (ran, shell.seen(Retrying)) == ([1], [])
    assert told(result) == (["seen", "5"] if then == "ends" else ["seen"])


@both_kinds
def test_advice_changes_one_request(shell, kind):
    main, other = ScriptedModel(["Done."]), ScriptedModel([call("extra")], name="other")

    def extra():
        return "from extra"

    def advise(kind, ctx):
        if (kind, ctx.turn) == ("before_turn", 1):
            settings = Settings(temperature=0)
            return Advice("Hint.", model=other, tools=[extra], system="New.", settings=settings)
        return None

    result = shell.run(Agent(main, [add], system="Old.", advise=of_kind(kind, advise)), "Go")
    [first], [second] = other.requests, main.requests
    assert (first.messages[-1].text, told(result)) == ("Hint.", ["from extra"])
    assert (first.system[:4], first.tools[0].name, first.settings.temperature) == (
        "New.",
        "extra",
        0,
    )
    assert (second.system[:4], second.tools[0].name, second.settings) == ("Old.", "add", Settings())


def test_advice_sends_the_model_back_to_work(shell):
    def advise(kind, ctx):
        return (
            "Finish it."
            if kind == "before_completion" and ctx.history[-1].text == "Half."
            else None
        )

    result = shell.run(Agent(ScriptedModel(["Half.", "Whole."]), advise=advise), "Go")
    assert [message.text for message in result.history] == ["Go", "Half.", "Finish it.", "Whole."]


def test_advice_answers_a_context_overflow(shell, serve):
    def advise(kind, ctx):
        return Advice(system="Short.") if kind == "context_overflow" else None

    server = serve(status(400, code="context_length_exceeded"), "Fits.")
    assert shell.run(Agent(server.model, system="Long.", advise=advise), "Go").text == "Fits."
    assert server.requests[1].json["messages"][0]["content"] == "Short."


@pytest.mark.parametrize(
    ("budget", "expected"),
    [({"token_budget": 20}, ["success"] * 2), ({"call_budget": 1}, ["success", "not_run"])],
)
def test_budgets(shell, serve, budget, expected):
    result = shell.stream(Agent(serve(ADD, ADD).model, [add], **budget), "Go", check=False)
    assert (result.outcome, statuses(result)) == ("budget", expected)


@both_kinds
@pytest.mark.parametrize("hook", ["approve", "advise"])
def test_a_callback_that_raises_ends_the_run_in_good_order(shell, hook, kind):
    broken = of_kind(kind, lambda _, ctx: 1 / 0 if len(ctx.history) > 2 else None)
    agent = Agent(ScriptedModel([ADD, pays("ann")]), [add, pay], **{hook: broken})
    with pytest.raises(ZeroDivisionError) as caught:
        shell.stream(agent, "Go")
    shell.check_events()
    assert (caught.value.result.outcome, told(caught.value.result)[0]) == ("cancelled", "5")


def test_a_callbacks_senseless_answer_is_an_error_and_approves_nothing(shell):
    agent = Agent(ScriptedModel([pays("ann")]), [pay], approve=lambda call, ctx: "no")
    with pytest.raises(ValueError, match="approve_always") as caught:
        shell.run(agent, "Go")
    assert statuses(caught.value.result) == ["not_run"]


@pytest.mark.parametrize("where", ["step", "enter", "exit", "end"])
def test_a_watch_that_raises_is_dropped(shell, where, caplog):
    class Broken(Watch):
        def step(self, input, outputs):
            assert where != "step"

        @contextmanager
        def around(self, effect):
            assert where != "enter"
            yield
            assert where != "exit"

        def end(self, result):
            assert where != "end"

    agent = Agent(ScriptedModel([ADD, "Five."]), [add], observe=[lambda *_: Broken()])
    assert shell.run(agent, "Go").text == "Five."
    assert caplog.messages == ["dropped a failing observer"]
