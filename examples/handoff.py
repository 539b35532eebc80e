"""A handoff ends one agent's run with a name, and that agent continues the same history."""

from typing import Literal

from lash_py import Agent, Finish, ToolCall, ToolOutput
from lash_py.testing import ScriptedModel


def transfer(to: Literal["billing", "repairs"]) -> ToolOutput:
    """Pass the customer to a specialist."""
    return ToolOutput(f"Transferred to {to}.", control=Finish("handoff", value=to))


agents = {
    "desk": Agent(ScriptedModel([ToolCall("1", "transfer", {"to": "billing"})]), tools=[transfer]),
    "billing": Agent(ScriptedModel(["I have refunded it."]), system="You handle billing."),
    "repairs": Agent(ScriptedModel(["Try turning it off."]), system="You handle repairs."),
}
result = agents["desk"].run_sync("I was charged twice.")
while result.outcome == "handoff":
    print("handed to", result.value)
    result = agents[result.value].run_sync(None, history=result.history)
print(result.text)
