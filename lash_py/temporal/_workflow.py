"""The workflow. It sees only ids and numbers, so its history holds no content.

Every activity returns a `Report` of the machine's open effects. The workflow keeps the newest, and
makes what it runs match that: it starts what is new and cancels what is gone. So the order in which
reports come does not matter, and a lost one is made good by the next.

A run stays with the worker that last reported, which has its machine and toolkits at hand, through
a task queue that only that worker polls. What it does not pick up goes to any worker.

Running workflows replay against this file: guard any change in what it does by `workflow.patched`.
"""

import asyncio
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, TimeoutType

DELIVER, PERFORM, RECOVER = "lash.deliver", "lash.perform", "lash.recover"
BUSY = "lash.busy"
CANCEL, CANCEL_AFTER_TURN = "cancel", "cancel-after-turn"  # Letters that need no store.

_LONG = 1_000  # Events. Continue as new when next no activity runs, at the latest after the turn.
_TOO_LONG, _TOO_BIG = 20_000, 20_000_000  # Start nothing until then. The limits: 51,200 and 50 MB.
_MOST_ACTIVITIES = 1_000  # At once. The limit is 2,000.
_NO_LIMIT = timedelta(days=365)  # Tools and models keep their own time.
_PICK_UP = timedelta(seconds=3)
_ONCE = RetryPolicy(maximum_attempts=1)
_UNTIL_DONE = RetryPolicy(maximum_interval=timedelta(seconds=30))


@dataclass
class Run:
    """Which run this is. `token` names its opening letter, and marks its commits."""

    agent: str
    conversation: str
    token: str
    heartbeat_timeout: float


@dataclass
class Order:
    """An activity's argument: the effect or letter `id`, with the machine at `version` or later."""

    run: Run
    version: int
    id: str
    number: int = 0  # A letter's place in the order of delivery, from 1.


@dataclass
class Report:
    """An activity's result: the machine as of one commit."""

    version: int = 0
    delivered: int = 0  # Letters.
    turn: int = 0
    work: dict[str, float] = field(default_factory=dict)  # Each effect, with seconds to wait first.
    waiting: list[str] = field(default_factory=list)  # Effects that are answered elsewhere.
    outcome: str | None = None
    home: str | None = None  # The task queue of the worker that reports.


@dataclass
class Progress:
    """The workflow's argument and result, and all that it hands on when it continues as new."""

    run: Run
    report: Report = field(default_factory=Report)
    posted: int = 0  # Letters.
    deferred: list[str] = field(default_factory=list)  # Work that was done and left open.


@workflow.defn(name="lash.run")
class AgentWorkflow:
    """One run of an agent. `worker` registers it; give it to Temporal's `Replayer` yourself."""

    @workflow.init
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._letters: list[tuple[str, int]] = []
        self._working: dict[str, asyncio.Task[None]] = {}
        self._failure: ActivityError | None = None
        self._changed = self._leaving = False
        if not progress.posted:
            self.post(progress.run.token)

    @workflow.run
    async def run(self, progress: Progress) -> Progress:
        """Keep the activities in step with the machine until it is done."""
        postman = asyncio.create_task(self._deliver())
        while not self._settle():
            self._changed = False
            try:
                await workflow.wait_condition(lambda: self._changed)
            except asyncio.CancelledError:  # Temporal's own cancel also ends the run in good order.
                self.post(CANCEL)
        postman.cancel()
        if self._failure is not None:
            raise self._failure
        if progress.report.outcome is None:
            workflow.continue_as_new(progress)
        return progress

    @workflow.signal
    def post(self, letter: str) -> None:
        """Queue a letter for the machine."""
        self._progress.posted += 1
        self._letters.append((letter, self._progress.posted))

    @workflow.update
    async def steer(self, letter: str) -> bool:
        """Queue a letter, and return whether the machine took it before the run ended."""
        self.post(letter)
        progress, number = self._progress, self._progress.posted
        await workflow.wait_condition(
            lambda: self._failure is not None or (letter, number) not in self._letters
        )
        self._changed = True
        return progress.report.delivered >= number

    @steer.validator
    def _can_steer(self, letter: str) -> None:
        if self._leaving:  # An update cannot be handed on, and a stream of them must not hold us.
            raise ApplicationError("the workflow is about to continue as new; try again", type=BUSY)

    @workflow.query
    def status(self) -> Progress:
        """Return where the run stands."""
        return self._progress

    def _settle(self) -> bool:
        """Start and cancel work to match the report; return whether this execution may end."""
        progress, info = self._progress, workflow.info()
        work = {} if self._failure else progress.report.work
        for effect in [effect for effect in self._working if effect not in work]:
            self._working.pop(effect).cancel()
        progress.deferred = [effect for effect in progress.deferred if effect in work]
        events = info.get_current_history_length()
        long = events > _LONG or info.is_continue_as_new_suggested()
        self._leaving = long and not self._working
        if self._failure or self._leaving or progress.report.outcome:
            return bool(self._failure or not self._letters) and workflow.all_handlers_finished()
        if events < _TOO_LONG and info.get_current_history_size() < _TOO_BIG:
            taken = {*self._working, *progress.deferred}
            new = [effect for effect in work if effect not in taken]
            for effect in new[: _MOST_ACTIVITIES - len(self._working)]:
                self._working[effect] = asyncio.create_task(self._work(effect, work[effect]))
        return False

    async def _deliver(self) -> None:
        while self._failure is None:
            await workflow.wait_condition(lambda: bool(self._letters))
            try:
                await self._call(DELIVER, *self._letters[0])
            except ActivityError as error:
                self._failure = error
            del self._letters[0]
            self._changed = True

    async def _work(self, effect: str, seconds: float) -> None:
        if seconds:
            await workflow.sleep(seconds)
        try:
            try:
                await self._call(PERFORM, effect)
                self._progress.deferred.append(effect)  # Unless the report has dropped it.
            except ActivityError:
                if effect in self._working:
                    await workflow.sleep(1)  # Whatever fails at once must not spin.
                    await self._call(RECOVER, effect)
        except ActivityError as error:
            if effect in self._working:
                self._failure = error
        self._working.pop(effect, None)
        self._changed = True

    async def _call(self, activity: str, id: str, number: int = 0) -> None:
        progress = self._progress
        if home := progress.report.home:
            try:
                return await self._call_at(home, activity, id, number)
            except ActivityError as error:
                if isinstance(error.cause, CancelledError):
                    raise
                if progress.report.home == home:
                    progress.report.home = None
                unbegun = getattr(error.cause, "type", None) is TimeoutType.SCHEDULE_TO_START
                if activity == PERFORM and not unbegun:
                    raise
        return await self._call_at(None, activity, id, number)

    async def _call_at(self, home: str | None, activity: str, id: str, number: int) -> None:
        progress = self._progress
        report: Report = await workflow.execute_activity(
            activity,
            Order(progress.run, progress.report.version, id, number),
            task_queue=home,
            result_type=Report,
            schedule_to_start_timeout=_PICK_UP if home else None,
            start_to_close_timeout=_NO_LIMIT,
            heartbeat_timeout=timedelta(seconds=progress.run.heartbeat_timeout),
            # Whether lost work is done again is for the machine to say.
            retry_policy=_ONCE if home or activity == PERFORM else _UNTIL_DONE,
        )
        if report.version >= progress.report.version:
            progress.report = report
