"""A typed answer, with a check of our own that sends a wrong one back."""

from dataclasses import dataclass

from lash_drivers import StructuredDriver
from lash_py import Agent, ToolCall
from lash_py.testing import ScriptedModel


@dataclass
class City:
    name: str
    people: int


def plausible(city: City) -> str | None:
    return "count people, not millions" if city.people < 1000 else None


model = ScriptedModel(
    [
        ToolCall("1", "final_answer", {"name": "Paris", "people": 2}),
        ToolCall("2", "final_answer", {"name": "Paris", "people": 2_100_000}),
    ]
)
# Without a validator, Agent(model, output=City) is all it takes.
agent = Agent(model, output=City, driver=StructuredDriver(City, validator=plausible))
result = agent.run_sync("What is the capital of France?")
print(result.calls[0].output.value)
print(result.value)
