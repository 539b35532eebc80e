"""What a release stored opens whole in every later one. Never rewrite the files in format-1/."""

import json
import shutil
from pathlib import Path

import pytest

from lash_drivers import FencedDriver, StandardDriver, StructuredDriver
from lash_py import (
    Advised,
    Agent,
    AskApproval,
    Attachment,
    CallModel,
    Consult,
    Elapsed,
    Machine,
    Reasoning,
    Replay,
    RunTool,
    SqliteStore,
    Start,
    Tool,
    Usage,
    Wait,
    from_json,
)
from lash_py.testing import ScriptedModel, replay
from tests.support.bench import TOOLS, Bench, call

FOLDER = Path(__file__).with_name("format-1")
CONSULT = ["before_turn", "context_overflow"]
THOUGHT = Reasoning("hm", replay=Replay("issuer", {"signature": "s"}))
IMAGE = Attachment("image/png", b"\x89PNG\0")


def load(name):
    return json.loads((FOLDER / name).read_text("utf-8"))


def finish(name, driver, *answer):
    run = Bench(driver, start=False, consult=CONSULT)
    run.machine = Machine.restore(run.config, load(f"{name}.json"))
    waited_for = [type(effect) for effect in run.machine.pending]
    if not waited_for and run.result is None:
        run.feed(Start("Go."))
    while run.result is None:
        match run.machine.pending[-1]:
            case CallModel():
                run.reply(*answer)
            case RunTool(call=started):
                run.give(started.id)
            case AskApproval(call=asked):
                run.decide(asked.id)
            case Wait():
                run.answer(Wait, Elapsed)
            case Consult():
                run.answer(Consult, Advised)
    return waited_for, run.result


@pytest.mark.parametrize(
    ("phase", "pending", "calls"),
    [
        ("idle", [], []),
        ("consulting", [Consult], ["a"]),
        ("asking", [CallModel, RunTool], ["a", "p"]),
        ("overflowed", [Consult], ["a"]),
        ("backing-off", [Wait], ["a"]),
        ("working", [RunTool, AskApproval], ["a", "b", "b:00", "b:01", "b:02"]),
        ("finished", [], ["a"]),
    ],
)
def test_a_snapshot_in_each_phase_goes_on_to_the_end(phase, pending, calls):
    waited_for, result = finish(phase, StandardDriver(), "Done.")
    assert waited_for == pending
    assert [(r.call.id, r.status) for r in result.calls] == [(id, "success") for id in calls]
    assert result.outcome == ("provider_error" if phase == "overflowed" else "answered")
    assert result.history[0].parts[1] == IMAGE
    if calls:
        assert result.history[2].parts == (THOUGHT, call("a"))
        assert (result.usage, result.metadata) == (Usage(10, 5), {"user": "u", "tool": 1})
        assert "Steered." in [message.text for message in result.history]


def test_the_other_drivers_state_goes_on_too():
    driver = StructuredDriver(list[int], FencedDriver(), "prompt", retries=1)
    assert finish("structured-fenced", driver, "[1]")[1].value == [1]
    assert finish("structured-fenced", driver, "Wrong again.")[1].outcome == "invalid_output"


def test_a_history_loads():
    assert from_json(load("history.json")) == finish("finished", StandardDriver())[1].history


def test_a_paused_run_in_a_database_resumes(tmp_path):
    with SqliteStore(shutil.copy(FOLDER / "paused.sqlite", tmp_path)) as store:
        tools = [Tool(spec, lambda: "today") for spec in TOOLS]
        agent = Agent(ScriptedModel(["Done."]), tools, store=store)
        result = agent.resume_sync("paused", decisions={"b": "approve"})
    assert [record.output.value for record in result.calls] == ["then", "today"]
    assert (result.history[0].parts[1], result.history[1].parts[0]) == (IMAGE, THOUGHT)


def test_a_recording_replays():
    (result,) = replay(FOLDER / "recording.jsonl")
    assert (result.text, result.calls[0].output.value) == ("Five.", 5)
