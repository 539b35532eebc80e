"""The driver for models with native tool calling."""

from collections.abc import Sequence

from attrs import field, frozen
from attrs.validators import ge

from lash_py import (
    AppendEvents,
    Checkpoint,
    Context,
    DriverAction,
    Finish,
    History,
    Message,
    ModelError,
    ModelReply,
    ModelRequest,
    Part,
    Reasoning,
    Remember,
    StartModel,
    StartTools,
    Text,
    ToolCall,
    ToolResult,
)

from . import _batch

_NEXT_TURN = Checkpoint("after_work")


@frozen
class StandardDriver:
    """Runs the calls in each reply, and asks again until a reply has none.

    Attributes:
        batch: Offer the `batch` tool, with a short prompt section, when there are other tools.
        empty_retries: How many times in a row to ask again after an empty reply.
    """

    batch: bool = True
    empty_retries: int = field(default=0, kw_only=True, validator=ge(0))

    @property
    def reserved(self) -> tuple[str, ...]:
        """Tool names that the driver keeps for itself."""
        return (_batch.BATCH.name,) if self.batch else ()

    def prepare(self, ctx: Context) -> list[DriverAction]:
        """Ask with the run's tools and settings."""
        if not (self.batch and ctx.tools):
            return [StartModel(ctx.request(), eager=True)]
        system = f"{ctx.system}\n\n{_batch.PROMPT}" if ctx.system else _batch.PROMPT
        tools = (*ctx.tools, _batch.BATCH)
        request = ModelRequest(ctx.model.name, system, ctx.messages, tools, ctx.settings)
        return [StartModel(request, eager=True)]

    def on_reply(self, ctx: Context, reply: ModelReply) -> list[DriverAction]:
        """Append the reply, then run its calls, ask again or finish."""
        if reply.stop == "malformed":
            error = ModelError("the model's replies could not be parsed", kind="malformed")
            return _ask_again(ctx, error, ctx.config.max_retries)
        message = Message("assistant", [part for part in reply.parts if not _blank(part)])
        if reply.stop == "end" and not message.parts and not _after_results(ctx.history):
            error = ModelError("the model's reply was empty", kind="empty_response")
            return _ask_again(ctx, error, self.empty_retries)
        actions: list[DriverAction] = [] if ctx.state is None else [Remember(None)]
        if message.parts:
            actions.append(AppendEvents([message]))
        return [*actions, self._after(ctx, reply, message)]

    def _after(self, ctx: Context, reply: ModelReply, message: Message) -> DriverAction:
        if reply.stop == "length":
            why = "the reply was cut off at the token limit; raise Settings.max_tokens"
            return Finish("incomplete", text=message.text, error=why)
        if reply.stop == "blocked":
            return Finish("blocked", text=message.text, error="the provider blocked the reply")
        if calls := message.calls:
            return StartTools([each for call in calls for each in self._expand(ctx, call)])
        if reply.stop == "unfinished":
            return _NEXT_TURN
        return Checkpoint("before_completion", Finish("answered", text=message.text))

    def _expand(self, ctx: Context, call: ToolCall) -> list[ToolCall]:
        if self.batch and ctx.tools and call.name == _batch.BATCH.name:
            return _batch.expand(call, _names(ctx))
        return [call]

    def on_results(self, ctx: Context, results: Sequence[ToolResult]) -> list[DriverAction]:
        """Append one result for each call, in order, then go on or obey the first control."""
        by_id = {result.call_id: result for result in results}
        append = AppendEvents(
            [
                Message("tool", [by_id.get(call.id) or _batch.fold(call, _names(ctx), by_id)])
                for call in ctx.open_calls
            ]
        )
        for result in results:
            if result.status == "success" and result.record and result.record.output.control:
                return [append, result.record.output.control]
        return [append, _NEXT_TURN]


def _names(ctx: Context) -> list[str]:
    return [spec.name for spec in ctx.tools]


def _blank(part: Part) -> bool:
    return isinstance(part, (Text, Reasoning)) and not part.replay and not part.text.strip()


def _ask_again(ctx: Context, error: ModelError, most: int) -> list[DriverAction]:
    """The state counts each kind of bad reply since the last good one."""
    counts = ctx.state if isinstance(ctx.state, dict) else {}
    if (count := counts.get(error.kind, 0)) >= most:
        return [Finish("provider_error", error=error)]
    return [Remember(counts | {error.kind: count + 1}), _NEXT_TURN]


def _after_results(history: History) -> bool:
    """Whether nothing has been said since the last results, except by those tools themselves."""
    said = 0
    for message in reversed(history):
        for part in message.parts:
            if isinstance(part, ToolResult) and part.record:
                records = (part.record, *part.record.children)
                said -= sum(len(record.output.messages) for record in records)
        if message.role == "assistant":
            return bool(message.calls) and said <= 0
        said += message.role != "tool" and message.covers is None
    return False
