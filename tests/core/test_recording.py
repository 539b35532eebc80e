import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anyio
import pytest
from attrs import evolve, frozen

from lash_drivers import FencedDriver, StandardDriver, StructuredDriver
from lash_py import (
    Advice,
    Agent,
    Attachment,
    CallModel,
    Config,
    Emit,
    Event,
    FormatError,
    Machine,
    Message,
    ModelError,
    ModelReplied,
    ModelReply,
    Reasoning,
    Recorder,
    Replay,
    Settings,
    SqliteStore,
    Start,
    TextDelta,
    ToolCall,
    tool,
)
from lash_py.testing import ScriptedModel, replay
from lash_transports import HttpModel
from tests.support.server import Server


@tool
def add(a: int, b: int) -> int:
    return a + b


@tool(approval=True)
def pay(amount: int) -> Attachment:
    return Attachment("image/png", b"\x89PNG receipt")


ADD = ToolCall("", "add", {"a": 2, "b": 3})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def record(path, script=(ADD, "Five."), tools=(add,), **options):
    agent = Agent(ScriptedModel(script), tools, observe=[Recorder(path)], backoff=0, **options)
    return agent.run_sync("Add.", check=False)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def rewrite(path, forms):
    path.write_text("".join(json.dumps(form) + "\n" for form in forms))


def test_a_run_with_retries_batches_and_failures_replays_to_the_same_result(path):
    batch = {"tool_calls": [{"tool": "add", "parameters": {"a": 1, "b": 1}}, {"tool": "nope"}]}
    script = [
        [TextDelta("cut ")],
        [Reasoning("hm", replay=Replay("me", {"signature": "s"})), ADD, ToolCall("", "add", "{")],
        [ToolCall("", "batch", batch), ToolCall("", "pay", {"amount": 1})],
        ModelError("no credit", kind="quota"),
    ]
    result = record(path, script, [add, pay], approve=lambda call, ctx: True)
    assert result.outcome == "provider_error"
    assert replay(path) == [result]


def test_a_change_shows_as_the_first_difference(path):
    record(path, system="Be brief.")
    with pytest.raises(AssertionError) as caught:
        replay(path, driver=StandardDriver(batch=False))
    head, recorded, replayed = str(caught.value).split("\n")
    assert "line 2" in head and "after Start, at CallModel.system" in head
    assert recorded.startswith('  recorded: "Be brief.\\n\\n')
    assert replayed == '  replayed: "Be brief."'


def test_a_difference_deep_in_a_request_is_shown_where_it_is(path):
    @tool
    def read() -> str:
        return "x" * 5000

    agent = Agent(ScriptedModel([ToolCall("c", "read"), "ok"]), [read], observe=[Recorder(path)])
    agent.run_sync("Read.")
    assert replay(path, config=agent.config)[0].text == "ok"
    with pytest.raises(AssertionError, match=r"messages\[2\].parts\[0\].content\[0\].text") as e:
        replay(path, config=evolve(agent.config, max_result_chars=4000))
    assert "1000 characters left out" in str(e.value) and len(str(e.value)) < 1200


def test_an_input_that_the_machine_refuses_is_a_difference(path):
    record(path)
    header, start, *rest = lines(path)
    rewrite(path, [header, start, start, *rest])
    with pytest.raises(AssertionError, match=r"line 3.*refuses"):
        replay(path)


def test_a_hand_driven_loop_records(path):
    machine = Machine(Config(StandardDriver()), [Message("user", "Earlier.")])
    watch = Recorder(path)(machine)

    def handle(input):
        watch.step(input, outputs := machine.handle(input))
        return outputs

    call = next(out for out in handle(Start("Hi")) if isinstance(out, CallModel))
    handle(ModelReplied(call.id, ModelReply("Hello.")))
    assert replay(path) == [machine.result]


@dataclass
class Sum:
    total: int


@pytest.mark.parametrize(
    "driver",
    [
        StandardDriver(batch=False, empty_retries=2),
        FencedDriver(),
        StructuredDriver({"type": "object"}, FencedDriver(), "prompt", retries=0),
        StructuredDriver(Sum, StandardDriver(batch=False), "tool"),
    ],
)
def test_our_drivers_are_rebuilt_with_their_options(path, driver):
    script = ['```\nCALL add\n{"a": 2, "b": 3}\n```', '{"total": 5}']
    result = record(path, script, driver=driver)
    (again,) = replay(path)
    assert not result.failed and (again.text, again.history) == (result.text, result.history)
    assert replay(path, driver=driver) == [result]


class Ping(Event):
    pass


@frozen
class Pinging(StandardDriver):
    def prepare(self, ctx):
        return [Emit(Ping()), *StandardDriver.prepare(self, ctx)]


@pytest.mark.parametrize(
    ("driver", "lack"),
    [(Pinging(), "entry point"), (StructuredDriver(Sum, validator=lambda s: None), "validator")],
)
def test_other_drivers_must_be_passed(path, driver, lack):
    result = record(path, ['{"total": 5}'], driver=driver)
    with pytest.raises(FormatError, match=f"{lack}.*pass the driver"):
        replay(path)
    assert replay(path, driver=driver) == [result]


def test_nothing_is_imported_on_the_files_word(path):
    record(path)
    header, *rest = lines(path)
    header["config"]["driver"] |= {"name": "this:s", "class": "this.s"}
    rewrite(path, [header, *rest])
    with pytest.raises(FormatError, match="no driver plugin is named"):
        replay(path)
    assert "this" not in sys.modules


def redacting(kind, ctx):
    if kind == "before_turn":
        return Advice(request_messages=[Message("user", f"Turn {ctx.turn}"), *ctx.messages[1:]])
    return None


@pytest.mark.parametrize("options", [{}, {"advise": redacting}])
def test_the_file_grows_linearly(tmp_path, options):
    sizes = []
    for turns in (25, 100):
        path = tmp_path / f"{turns}.jsonl"
        result = record(path, [ADD] * turns + ["Done."], max_turns=200, **options)
        assert replay(path) == [result]
        sizes.append(path.stat().st_size)
    assert sizes[1] < 4 * sizes[0]


def test_concurrent_runs_share_a_file(path):
    def script(request):
        return ADD if len(request.messages) == 1 else request.messages[0].text

    agents = [Agent(ScriptedModel(script), [add], observe=[Recorder(path)]) for _ in range(2)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: agents[n % 2].run_sync(f"thread {n}"), range(8)))

    async def tasks():
        async with anyio.create_task_group() as group:
            for n in range(8):
                group.start_soon(agents[0].run, f"task {n}")

    anyio.run(tasks, backend="trio")
    expected = [f"{kind} {n}" for kind in ("task", "thread") for n in range(8)]
    assert sorted(result.text for result in replay(path)) == expected


def test_resumed_and_later_runs_replay(path):
    script = [ToolCall("c", "pay", {"amount": 5}), "Paid.", "Yes."]
    with SqliteStore(":memory:") as store:
        agent = Agent(ScriptedModel(script), [pay], store=store, observe=[Recorder(path)])
        results = [
            agent.run_sync("Pay.", conversation="a"),
            agent.resume_sync("a", decisions={"c": "approve"}),
            agent.run_sync("Sure?", conversation="a"),
        ]
    assert replay(path) == results
    run_id = lines(path)[1]["input"]["run_id"]
    assert [result.outcome for result in replay(path, run_id=run_id)] == ["paused", "answered"]
    with pytest.raises(FormatError, match="no run with the id"):
        replay(path, run_id="other")


def test_a_crash_at_any_point_leaves_a_file_that_replays_and_can_be_added_to(path):
    record(path)
    data = path.read_bytes()
    for size in range(data.index(b"\n"), len(data), 211):
        path.write_bytes(data[:size])
        assert len(replay(path)) == 1
        record(path, ["Again."])
        assert replay(path)[1].text == "Again."


def test_each_step_is_on_disk_before_its_effects(path):
    @tool
    def look() -> list:
        return [output["$type"] for output in lines(path)[-1]["outputs"]]

    assert "RunTool" in record(path, [ToolCall("c", "look"), "ok"], [look]).calls[0].output.value


def test_no_key_or_deps_are_written(path):
    settings = Settings(extra={"api_key": "sk-extra", "user": "ada"})
    with Server(["Hi."]) as server:
        model = HttpModel("openai-chat", "m", base_url=server.url, api_key="sk-header")
        agent = Agent(model, settings=settings, observe=[Recorder(path)])
        agent.run_sync("Hi", deps={"password": "sk-deps"})
    assert "sk-" not in path.read_text() and "ada" in path.read_text()
    assert replay(path)[0].text == replay(path, config=agent.config)[0].text == "Hi."
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_that_was_saved_again_still_replays(path, encoding):
    result = record(path)
    path.write_bytes(path.read_text().replace("\n", "\r\n\r\n").encode(encoding))
    assert replay(path) == [result]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "no recorded run"),
        (lambda text: text.replace('"recording":1', '"recording":2'), "format 2.*upgrade"),
        (lambda text: text.split("\n", 1)[1], "line 1 does not begin a recording"),
        (lambda text: text.replace('"outputs":[', '"outputs":', 1), "line 2, column"),
        (lambda text: text.replace('"outputs"', '"other"', 1), "line 2 is damaged"),
        (lambda text: text.replace('"Start"', '"Text"', 1), "line 2"),
        (lambda text: text.replace('"max_turns":100', '"max_turns":0'), "line 1.*max_turns"),
    ],
)
def test_damage_is_named(path, damage, cause):
    record(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(FormatError, match=cause):
        replay(path)


def test_another_kind_of_file_is_left_alone(path):
    path.write_text('{"role": "user"}\n')
    with pytest.raises(ValueError, match="not a recording"):
        Recorder(path)
    assert path.read_text() == '{"role": "user"}\n'
