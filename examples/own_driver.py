"""A driver of our own: the model must review its first answer before the run ends."""

from attrs import evolve

from lash_drivers import StandardDriver
from lash_py import Agent, AppendEvents, Checkpoint, Message, Remember
from lash_py.testing import ScriptedModel


class ReviewDriver:
    """Its state is a pair: the inner driver's state, and whether the review was asked for."""

    inner = StandardDriver()
    reserved = inner.reserved

    def prepare(self, ctx):
        return self._ask(self.inner.prepare, ctx)

    def on_results(self, ctx, results):
        return self._ask(self.inner.on_results, ctx, results)

    def on_reply(self, ctx, reply):
        *actions, step = self._ask(self.inner.on_reply, ctx, reply)
        _, reviewed = ctx.state or (None, False)
        if reviewed or not (isinstance(step, Checkpoint) and step.on_empty):
            return [*actions, step]
        review = AppendEvents([Message("user", "Check that answer, then give it again.")])
        return [*actions, review, Remember([None, True]), Checkpoint("after_work")]

    def _ask(self, method, ctx, *given):
        state, reviewed = ctx.state or (None, False)
        actions = method(evolve(ctx, state=state), *given)
        return [Remember([a.state, reviewed]) if isinstance(a, Remember) else a for a in actions]


model = ScriptedModel(["17 * 3 = 41", "17 * 3 = 51"])
for message in Agent(model, driver=ReviewDriver()).run_sync("What is 17 * 3?").history:
    print(f"{message.role}: {message.text}")
