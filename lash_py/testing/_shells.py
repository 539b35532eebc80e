"""The conformance suite for shells.

A shell is seen from outside only: by what it does to a model, tools and callbacks of ours, and by
the result that it returns. Order is forced with gates, never with sleeps, so a shell that does not
do something leaves a gate shut, and is found to hang there.
"""

import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping
from concurrent.futures import Future
from inspect import isawaitable
from itertools import chain, repeat
from typing import Any, TypeAlias

from attrs import frozen

from .._machine._config import Config
from .._values._calls import ToolSpec
from .._values._effects import ConsultKind, RunResult
from .._values._events import CallUpdated, Event, Retrying, RunEnded, RunStarted, TextDelta
from .._values._inputs import Cancel, Decision, Steer
from .._values._messages import Message, Text, ToolCall
from .._values._model import ModelReply, ModelRequest, Settings
from .._values._outcomes import ModelError, Usage
from ._suites import check_rules, require, same

_PROMPT = "Please begin."
_POLL = 0.002


@frozen
class ShellHost:
    """What `check_shell` gives a shell to perform effects with.

    Attributes:
        model: Has both `stream` and `stream_sync`.
        tools: A blocking `Tool` for each name, to `invoke`, `invoke_sync` or call with keywords.
        approve: Returns the decision on a call, and the reason.
        advise: Returns the messages with which to answer a `Consult` of that kind.
        show: Takes each event, and may return an input for the shell to feed at once.
    """

    model: Any
    tools: Mapping[str, Any]
    approve: Callable[[ToolCall], tuple[Decision, str]]
    advise: Callable[[ConsultKind], list[Message]]
    show: Callable[[Event], Steer | Cancel | None]


Shell: TypeAlias = Callable[[Config, str, ShellHost], RunResult | Awaitable[RunResult]]


def check_shell(
    shell: Shell, *, concurrent: bool = False, backend: str = "asyncio", timeout: float = 10.0
) -> None:
    """Check that an IO loop does what the machine tells it to.

    Args:
        shell: `shell(config, prompt, host)`, sync or async, runs one prompt with a `ShellHost`'s
            parts, and returns the `RunResult` whatever its outcome.
        concurrent: It claims to perform effects at the same time, so check that too.
        backend: Runs an async shell: `asyncio` or `trio`.
        timeout: Seconds after which a run counts as hung. Its thread is left behind.

    Raises:
        AssertionError: A rule is broken. The message names it.
    """
    rules = [*_RULES, *(_CONCURRENT_RULES if concurrent else ())]
    name = getattr(shell, "__name__", type(shell).__name__)
    check_rules(name, rules, lambda: _Trial(shell, backend, timeout))


@frozen
class _Until:
    """A gate in a model's stream or in a tool. `otherwise` says what it means if it stays shut."""

    is_open: Callable[[], object]
    otherwise: str


class _Trial:
    """One run of the shell, and all that was seen of it. It is also the model."""

    def __init__(self, shell: Shell, backend: str, timeout: float) -> None:
        self.shell, self.backend, self.timeout = shell, backend, timeout
        self.requests: list[ModelRequest] = []
        self.asked_at: list[float] = []
        self.events: list[Event] = []
        self.ran: list[str] = []
        self.consulted: list[str] = []
        self.streams_closed = 0
        self.tools: dict[str, Any] = {}
        self._steps: list[Iterable[Any]] = []
        self._shut: list[_Until] = []
        self._over = threading.Event()

    def close(self) -> None:
        self._over.set()

    def tool(self, name: str, function: Callable[..., object] = str, **flags: Any) -> None:
        from .._tools._tool import Tool

        def call(**arguments: Any) -> object:
            self.ran.append(name)
            return function(**arguments)

        self.tools[name] = Tool(ToolSpec(name, **flags), call)

    def run(
        self,
        *steps: Iterable[Any],
        outcome: str = "answered",
        on: Callable[[Event], Steer | Cancel | None] = lambda event: None,
        **options: Any,
    ) -> RunResult:
        """Run the shell against a model that streams each step, and check how that ends."""
        from .._shells import _plugins

        def show(event: Event) -> Steer | Cancel | None:
            self.events.append(event)
            return on(event)

        self._steps += steps
        driver = _plugins.load("driver", "standard")(batch=False)
        config = Config(driver, [tool.spec for tool in self.tools.values()], backoff=0, **options)
        host = ShellHost(self, self.tools, self._approve, self._advise, show)
        future: Future[Any] = Future()
        thread = threading.Thread(target=self._call, args=(config, host, future), daemon=True)
        thread.start()
        thread.join(self.timeout)
        why = "".join(f": {gate.otherwise}" for gate in self._shut[:1])
        require(future.done(), f"it hung for {self.timeout:g} s{why}")
        result: RunResult = future.result()
        require(isinstance(result, RunResult), f"it returned {result!r}, not a RunResult")
        same(result.outcome, outcome, f"the outcome (error: {result.error})")
        same(len(self.requests), len(self._steps), "the number of model calls")
        return result

    def _call(self, config: Config, host: ShellHost, future: Future[Any]) -> None:
        import anyio

        try:
            result = self.shell(config, _PROMPT, host)
            if isawaitable(result):
                result = anyio.run(_awaited, result, backend=self.backend)
            future.set_result(result)
        except BaseException as error:
            future.set_exception(error)

    def _approve(self, call: ToolCall) -> tuple[Decision, str]:
        self.consulted.append(call.id)
        return ("reject", "Too dear.") if call.id == "no" else ("approve", "")

    def _advise(self, kind: ConsultKind) -> list[Message]:
        self.consulted.append(kind)
        return [Message("user", "Once more.")] if self.consulted[1:] == [kind] else []

    def shown(self, text: str) -> _Until:
        why = f"the delta {text!r} was not shown while the model still streamed"
        return _Until(lambda: TextDelta(text) in self.events, why)

    def finished(self, call_id: str) -> bool:
        return any(_finishes(event, call_id) for event in self.events)

    def wait(self, gate: _Until) -> None:
        for _ in self._polls(gate):
            time.sleep(_POLL)

    def _polls(self, gate: _Until) -> Generator[None]:
        self._shut.append(gate)
        while not (gate.is_open() or self._over.is_set()):
            yield
        self._shut.remove(gate)

    def _items(self, request: ModelRequest) -> Generator[Any]:
        """Yield the next step's items, and `None` wherever the stream should stall a moment."""
        self.requests.append(request)
        self.asked_at.append(time.monotonic())
        step = self._steps[len(self.requests) - 1 :][:1]
        for item in step[0] if step else [ModelError("the model was called once too often")]:
            if self._over.is_set():
                return
            if isinstance(item, Exception):
                raise item
            yield from self._polls(item) if isinstance(item, _Until) else [item]

    def stream_sync(self, request: ModelRequest) -> Generator[Any]:
        try:
            for item in self._items(request):
                if item is None:
                    time.sleep(_POLL)
                else:
                    yield item
        finally:
            self.streams_closed += 1

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Any]:
        import anyio

        try:
            for item in self._items(request):
                if item is None:
                    await anyio.sleep(_POLL)
                else:
                    yield item
        finally:
            self.streams_closed += 1


async def _awaited(awaitable: Awaitable[RunResult]) -> RunResult:
    return await awaitable


def _says(*parts: Any) -> list[Any]:
    return [ModelReply(parts)]


def _calls(*names: str) -> list[Any]:
    return _says(*(ToolCall(name, name) for name in names))


def _finishes(event: Event, call_id: str) -> bool:
    return isinstance(event, CallUpdated) and (event.call.id, event.stage) == (call_id, "finished")


def _statuses(result: RunResult) -> list[str]:
    return [record.status for record in result.calls]


_DONE = _says("Done.")


def _answers(trial: _Trial) -> None:
    trial.tool("unused")
    reply, settings = ModelReply([Text("Hello.")], usage=Usage(3, 4)), Settings(temperature=0.5)
    result = trial.run([reply], system="Be brief.", settings=settings)
    (request,) = trial.requests
    sent = request.system, request.settings, request.tools, [m.text for m in request.messages]
    same(sent, ("Be brief.", settings, (trial.tools["unused"].spec,), [_PROMPT]), "the request")
    same((result.text, result.usage), (reply.text, reply.usage), "the answer with its usage")


def _events(trial: _Trial) -> None:
    trial.tool("work")
    trial.run(_calls("work"), _DONE)
    stages = [event.stage for event in trial.events if isinstance(event, CallUpdated)]
    same(stages, ["announced", "started", "finished"], "the list of the call's events")
    ends = [type(event) for event in trial.events[:1] + trial.events[-1:]]
    same(ends, [RunStarted, RunEnded], "the pair of first and last events")


def _run_ids(trial: _Trial) -> None:
    for _ in range(2):
        trial.run(_DONE)
    ids = {event.run_id for event in trial.events if isinstance(event, RunStarted)}
    require(len(ids) == 2, "two runs had one run_id, so their idempotency keys would collide")


def _deltas(trial: _Trial) -> None:
    deltas = [TextDelta("One "), TextDelta("two "), TextDelta("three.")]
    trial.run([deltas[0], trial.shown("One "), *deltas[1:], *_says("One two three.")])
    same([e for e in trial.events if isinstance(e, TextDelta)], deltas, "the text shown")


def _model_errors(trial: _Trial) -> None:
    error = ModelError("Bad key.", kind="auth", status=401)
    same(trial.run([error], outcome="provider_error").error, error, "the error")
    for ending in ([], [ConnectionError("reset")]):  # Neither a reply nor an error is yielded.
        trial.run([TextDelta("Half"), *ending], outcome="provider_error", max_retries=0)


def _waits(trial: _Trial) -> None:
    trial.run([ModelError("Busy.", True, retry_after=0.1)], _DONE)
    first, second = trial.asked_at
    require(second - first > 0.08, f"a Wait of 0.1 s was over after {second - first:.3f} s")


def _tools(trial: _Trial) -> None:
    trial.tool("double", lambda n: {"twice": 2 * n})
    calls = [ToolCall(f"c{n}", "double", {"n": n}) for n in (1, 2, 3)]
    result = trial.run(_says(*calls), _DONE)
    same(len(trial.ran), 3, "the number of times that three calls ran")
    outputs = [record.output.value for record in result.calls]
    same(outputs, [{"twice": 2}, {"twice": 4}, {"twice": 6}], "the list of results")


def _tool_errors(trial: _Trial) -> None:
    trial.tool("broken", lambda: int("no such luck"))
    trial.tool("sound")
    result = trial.run(_calls("broken", "sound"), _DONE)
    same(sorted(trial.ran), ["broken", "sound"], "the list of calls that ran")
    same(_statuses(result), ["failure", "success"], "the list of statuses")
    require("no such luck" in str(result.calls[0].output.value), "the model was not told why")


def _timeouts(trial: _Trial) -> None:
    trial.tool("slow", lambda: trial.wait(_Until(bool, "a timeout was not kept")), timeout=0.05)
    trial.tool("quick", timeout=600)
    result = trial.run(_calls("slow", "quick"), _DONE)
    same(_statuses(result), ["interrupted", "success"], "the list of statuses")


def _approvals(trial: _Trial) -> None:
    trial.tool("pay", approval=True)
    result = trial.run(_says(ToolCall("no", "pay"), ToolCall("yes", "pay")), _DONE)
    same(sorted(trial.consulted), ["no", "yes"], "the list of calls asked about")
    same((_statuses(result), trial.ran), (["denied", "success"], ["pay"]), "what came of them")
    require("Too dear." in str(result.calls[0].output.value), "the reason was dropped")


def _consults(trial: _Trial) -> None:
    kinds = ["before_turn", "before_completion"]
    trial.run(_says("Draft."), _DONE, consult=kinds)
    same(trial.consulted, kinds * 2, "the list of consultations")
    same(trial.requests[1].messages[-1].text, "Once more.", "the advice that the model saw")


def _steering(trial: _Trial) -> None:
    first = [TextDelta("a"), TextDelta("b"), trial.shown("b"), *_says("ab")]
    trial.run(first, _DONE, on=lambda e: Steer("Turn left.") if e == TextDelta("a") else None)
    same(trial.requests[1].messages[-1].text, "Turn left.", "the steering that the model saw")


def _aborts(trial: _Trial) -> None:
    def cancel(event: Event) -> Cancel | None:
        return Cancel() if event == TextDelta("Stop") or isinstance(event, Retrying) else None

    endless = chain([TextDelta("Stop")], chain.from_iterable(repeat([None, TextDelta(".")])))
    trial.run(endless, outcome="cancelled", on=cancel)
    deadline = time.monotonic() + trial.timeout
    trial.wait(_Until(lambda: trial.streams_closed or time.monotonic() > deadline, ""))
    require(trial.streams_closed, "an aborted stream was left open")
    trial.run([ModelError("Busy.", True, retry_after=600)], outcome="cancelled", on=cancel)


def _eager(trial: _Trial) -> None:
    trial.tool("early", eager=True)
    call = ToolCall("early", "early")
    for ending in (ModelReply([call]), ModelError("Cut.", True, kind="cut")):
        result = trial.run([call, ending], _DONE)
        same(_statuses(result), ["success"], "the list of results of a streamed call")
    same(len(trial.ran), 2, "the number of times that two calls ran")


def _overlap(trial: _Trial) -> None:
    gate = _Until(lambda: trial.finished("second"), "one call held up the next")

    def first() -> str:
        trial.wait(gate)
        return "1st"

    trial.tool("first", first)
    trial.tool("second", lambda: "2nd")
    result = trial.run(_calls("first", "second"), _DONE)
    same([record.output.value for record in result.calls], ["1st", "2nd"], "the list of results")


def _eager_overlap(trial: _Trial) -> None:
    call = ToolCall("early", "early")
    trial.tool("early", lambda: trial.wait(trial.shown("More")), eager=True)
    started = _Until(lambda: trial.ran, "an eager call did not start while the model streamed")
    trial.run([call, started, TextDelta("More"), *_says(call, "More")], _DONE)


def _prompt_cancel(trial: _Trial) -> None:
    trial.tool("stuck", lambda: trial.wait(_Until(bool, "it waited for an aborted tool")))
    trial.tool("quick", lambda: trial.wait(_Until(lambda: "stuck" in trial.ran, "no overlap")))
    result = trial.run(
        _calls("stuck", "quick"),
        outcome="cancelled",
        on=lambda event: Cancel() if _finishes(event, "quick") else None,
    )
    same(_statuses(result), ["interrupted", "success"], "the list of statuses")


_RULES = (
    *(_answers, _tools, _events, _run_ids, _deltas, _model_errors, _waits, _tool_errors),
    *(_timeouts, _approvals, _consults, _steering, _aborts, _eager),
)
_CONCURRENT_RULES = (_overlap, _eager_overlap, _prompt_cancel)
