"""Sound drivers that are as unlike the standard one as the interface allows."""

from attrs import evolve

from lash_py import (
    AppendEvents,
    Checkpoint,
    Emit,
    Event,
    Finish,
    Message,
    ModelReply,
    Remember,
    StartModel,
    StartTools,
    Text,
    ToolCall,
    ToolResult,
)


class Plain:
    """The least that a driver can be."""

    def prepare(self, ctx):
        return [StartModel(ctx.request())]

    def on_reply(self, ctx, reply):
        append = AppendEvents([Message("assistant", reply.parts)])
        if reply.calls:
            return [append, StartTools(reply.calls)]
        return [append, Checkpoint("before_completion", Finish("answered", text=reply.text))]

    def on_results(self, ctx, results):
        return [AppendEvents([Message("tool", results)]), Checkpoint("after_work")]


class Hasty(Plain):
    """Starts calls eagerly, and never stops at a checkpoint."""

    def prepare(self, ctx):
        return [StartModel(ctx.request(), eager=True)]

    def on_reply(self, ctx, reply):
        append, step = super().on_reply(ctx, reply)
        if reply.calls:
            return [append, step]
        if reply.stop == "malformed":
            return self.prepare(ctx)
        return [append, *(self.prepare(ctx) if reply.stop == "unfinished" else [step.on_empty])]

    def on_results(self, ctx, results):
        return [AppendEvents([Message("tool", results[::-1])]), *self.prepare(ctx)]


class Voted(Event):
    """An event without equality."""


class Voting(Plain):
    """Runs each call twice as children, keeps a count, and adds a reminder to each request."""

    def prepare(self, ctx):
        reminder = Message("user", f"{ctx.state or 0} votes so far.")
        return [StartModel(evolve(ctx.request(), messages=[*ctx.messages, reminder]))]

    def on_reply(self, ctx, reply):
        append, step = super().on_reply(ctx, reply)
        children = [evolve(call, id=f"{call.id}:0{n}") for call in reply.calls for n in (0, 1)]
        return [append, StartTools(children) if children else step]

    def on_results(self, ctx, results):
        folded = [
            ToolResult(call.id, call.name, one.status, [*one.content, *other.content])
            for call, one, other in zip(ctx.open_calls, results[::2], results[1::2], strict=True)
        ]
        return [Emit(Voted()), Remember((ctx.state or 0) + 1), *super().on_results(ctx, folded)]


class Lines(Plain):
    """Has its own syntax: a passage `RUN name arguments` is a call."""

    def prepare(self, ctx):
        system = f"{ctx.system} Tools: {[spec.name for spec in ctx.tools]}"
        return [StartModel(evolve(ctx.request(), system=system, tools=()), show=self.show)]

    def show(self, hiding, text):
        hiding = hiding or "RUN" in text
        return hiding, "" if hiding else text

    def on_reply(self, ctx, reply):
        parts = ctx.identify(map(self.parse, reply.parts))
        return super().on_reply(ctx, evolve(reply, parts=parts))

    def parse(self, part):
        if isinstance(part, Text) and part.text.startswith("RUN "):
            name, _, arguments = part.text[4:].partition(" ")
            return ToolCall("", name, arguments)
        return part


def in_lines(reply):
    parts = [f"RUN {p.name} {p.arguments}" if isinstance(p, ToolCall) else p for p in reply.parts]
    return ModelReply(parts, reply.stop)
