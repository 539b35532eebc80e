"""A conversation fed from an async iterable."""

import anyio
import pytest

from lash_py import Agent, Cancel, Decide, RunEnded, Submit, Text, TextDelta, tool
from lash_py.testing import ScriptedModel
from tests.shells.parts import ADD, add, at, call, told
from tests.support.server import chat


@tool(approval=True)
def pay():
    return "paid"


def talk(shell, agent, first, on):
    """Send `first`, and then whatever `on(event)` returns; `None` among those ends the inputs."""

    async def main():
        send, inputs = anyio.create_memory_object_stream()
        results = []

        async def say(items):
            for item in items or ():
                await (send.aclose() if item is None else send.send(item))

        with send, inputs:
            async with agent.converse(inputs) as conversation:
                await say(first)
                async for event in conversation:
                    if isinstance(event, RunEnded):
                        results.append(event.result)
                        assert conversation.result is event.result
                    await say(on(event))
        return conversation, results

    return shell.on_loop(main)


def texts(result):
    return [message.text for message in result.history if message.text]


def test_pieces_gather_and_each_submit_starts_the_next_run(async_shell):
    later = iter([[Submit(), "Two", Submit()], ["Unsent", None]])
    agent = Agent(ScriptedModel(["A.", "B."]))
    conversation, results = talk(
        async_shell, agent, ["O", "ne", Submit()], lambda e: type(e) is RunEnded and next(later)
    )
    assert [result.text for result in results] == ["A.", "B."]
    assert texts(conversation.result) == ["O\n\nne", "A.", "Two", "B."]
    assert [part.text for part in conversation.unsent] == ["Unsent"]


def test_a_submit_steers_the_live_run_and_decisions_travel_the_same_way(async_shell):
    inputs = ["Hurry", Submit(), Decide("stale", "reject"), Decide("pay", "approve"), None]
    agent = Agent(ScriptedModel([call("pay"), "Paid."]), [pay])
    _, [result] = talk(
        async_shell, agent, ["Pay", Submit()], lambda e: at(e, "awaiting_approval") and inputs
    )
    assert (texts(result), told(result)) == (["Pay", "Hurry", "Paid."], ["paid"])


def test_a_cancel_and_a_submit_interrupt_the_speaker(async_shell, serve):
    server = serve(ADD, chat("Well, so").stall(1), "Yes.")
    _, results = talk(
        async_shell,
        Agent(server.model, [add]),
        ["Go", Submit()],
        lambda event: event == TextDelta("Well, so") and [Cancel(), "Stop", Submit(), None],
    )
    assert [result.outcome for result in results] == ["cancelled", "answered"]
    assert (texts(results[1]), told(results[1])) == (["Go", "Stop", "Yes."], ["5"])


def test_when_the_inputs_end_an_undecided_run_pauses(async_shell):
    agent = Agent(ScriptedModel([call("pay"), "Paid."]), [pay])
    _, [result] = talk(async_shell, agent, ["Pay", Submit(), None], lambda event: None)
    assert async_shell.resume(agent, result.snapshot, decisions={"pay": True}).text == "Paid."


def test_a_failed_run_does_not_end_the_conversation(async_shell):
    later = iter([["Again", Submit()], [None]])
    agent = Agent(ScriptedModel([[], "Here."]))
    _, results = talk(
        async_shell, agent, ["Hi", Submit()], lambda e: type(e) is RunEnded and next(later)
    )
    assert [result.outcome for result in results] == ["provider_error", "answered"]


@pytest.mark.parametrize("way", ["leave", "inputs raise"])
def test_ending_early_keeps_the_history_and_closes_the_connection(async_shell, serve, way):
    server = serve(ADD, chat("Well, so").stall(1))

    async def main():
        speaking = anyio.Event()

        async def inputs():
            yield "Go"
            yield Submit()
            await speaking.wait()
            raise OSError("the microphone is gone")

        try:
            async with Agent(server.model, [add]).converse(inputs()) as conversation:
                async for event in conversation:
                    if isinstance(event, TextDelta):
                        if way == "leave":
                            break
                        speaking.set()
            assert way == "leave"
        except OSError:
            assert way == "inputs raise"
        await anyio.to_thread.run_sync(server.wait_open, 0)
        return conversation.result

    result = async_shell.on_loop(main)
    assert (result.outcome, told(result)) == ("cancelled", ["5"])


def test_inputs_are_read_while_a_finished_runs_events_are_not(async_shell):
    later = iter([[Cancel(), "Two", Submit(), "Unsent", None]])
    agent = Agent(ScriptedModel(lambda request: "Hm."))
    conversation, results = talk(async_shell, agent, ["One", Submit()], lambda e: next(later, ()))
    assert [texts(result)[-2:] for result in results][1:] == [["Two", "Hm."]]
    assert conversation.unsent == [Text("Unsent")]


def test_mistakes_are_refused_where_they_are_made():
    with pytest.raises(ValueError, match="approve_always"):
        Decide("c1", "yes")
    with pytest.raises(TypeError, match="histroy"):
        Agent(ScriptedModel([])).converse(None, histroy=[])
