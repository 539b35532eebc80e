"""A shell of one's own: a blocking loop that performs one effect at a time."""

import time
import uuid
from collections import deque
from contextlib import closing

from lash_py import (
    Abort,
    Advised,
    AskApproval,
    CallModel,
    Consult,
    Decided,
    Done,
    Effect,
    Elapsed,
    Machine,
    ModelError,
    ModelFailed,
    ModelReplied,
    ModelReply,
    ModelStreamed,
    RunTool,
    Start,
    Wait,
)
from lash_py.testing import check_shell


def shell(config, prompt, host):
    machine, todo = Machine(config), deque()

    def feed(input):
        inputs = deque([input])
        while inputs:
            for output in machine.handle(inputs.popleft()):
                if isinstance(output, Effect):
                    todo.append(output)
                elif reaction := host.show(output):  # The user may steer or cancel.
                    inputs.append(reaction)

    def call_model(effect):
        try:
            with closing(host.model.stream_sync(effect.request)) as items:
                for item in items:
                    if isinstance(item, ModelReply):
                        return ModelReplied(effect.id, item)
                    if isinstance(item, ModelError):
                        return ModelFailed(effect.id, item)
                    feed(ModelStreamed(effect.id, item))
                    if Abort(effect.id) in todo:
                        break
        except OSError as error:
            return ModelFailed(effect.id, ModelError(str(error), True, kind="connection"))
        return ModelFailed(effect.id, ModelError("the stream ended early", True, kind="cut"))

    feed(Start(prompt, run_id=uuid.uuid4().hex))
    while True:
        match effect := todo.popleft():
            case Done(result):
                return result
            case _ if isinstance(effect, Abort) or Abort(effect.id) in todo:
                pass
            case CallModel():
                feed(call_model(effect))
            case RunTool(_, call):
                feed(host.tools[call.name].invoke_sync(effect))  # With its timeout and errors.
            case AskApproval(id, call):
                feed(Decided(id, *host.approve(call)))
            case Consult(id, kind):
                feed(Advised(id, host.advise(kind)))
            case Wait(id, seconds):
                time.sleep(seconds)
                feed(Elapsed(id))
            case _:
                raise NotImplementedError(effect)


if __name__ == "__main__":
    check_shell(shell)
    print("The shell keeps every rule.")
