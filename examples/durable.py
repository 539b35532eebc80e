"""A run outlives three processes: one crashes, one recovers it, and one gives the approval."""

import os
import subprocess
import sys
import tempfile

from lash_py import Agent, SqliteStore, ToolCall, ToolContext, tool
from lash_py.testing import ScriptedModel


@tool(idempotent=True)
def look_up(context: ToolContext, order: int) -> str:
    """Find an order."""
    print(f"{context.deps}: looking up, with the key {context.key}", flush=True)
    if context.deps == "crash":
        os._exit(1)  # As abrupt as kill -9.
    return f"Order {order} cost 40 euros."


@tool(approval=True)
def refund(order: int) -> str:
    """Pay an order back."""
    return f"Order {order} is refunded."


def script(request):
    turn = sum(message.role == "assistant" for message in request.messages)
    calls = [ToolCall("1", "look_up", {"order": 7}), ToolCall("2", "refund", {"order": 7})]
    return [*calls, "Your 40 euros are on their way."][turn]


def one_process(path: str, step: str) -> None:
    with SqliteStore(path) as store:
        agent = Agent(ScriptedModel(script), tools=[look_up, refund], store=store)
        if step == "crash":
            agent.run_sync("Refund order 7.", conversation="ticket-7", deps=step)
        elif step == "recover":
            result = agent.resume_sync("ticket-7", recover=True, deps=step)
            print(f"{step}: {result.outcome} for {result.pending[0].call.name}")
        else:
            result = agent.resume_sync("ticket-7", decisions={"2": "approve"}, deps=step)
            print(f"{step}: {result.text}")


if len(sys.argv) == 3:
    one_process(*sys.argv[1:])
else:
    with tempfile.TemporaryDirectory() as folder:
        for step in ("crash", "recover", "approve"):
            command = [sys.executable, __file__, os.path.join(folder, "chats.db"), step]
            subprocess.run(command, check=step != "crash")
