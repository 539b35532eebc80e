"""Tools for a model with no tool calling: it writes its calls as fenced blocks."""

from lash_drivers import FencedDriver
from lash_py import Agent, TextDelta
from lash_py.testing import ScriptedModel


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


model = ScriptedModel(['Let me add.\n```\nCALL add\n{"a": 2, "b": 3}\n```', "It is 5."])
with Agent(model, [add], driver=FencedDriver()).stream_sync("What is 2 + 3?") as run:
    for event in run:
        if isinstance(event, TextDelta):
            print(event.text, end="")

print("\n\nThe history holds an ordinary call:", run.result.history[1].calls[0])
print("The model was told:", model.requests[1].messages[-1].text, sep="\n")
