"""Context that is always in the prompt, and context that the model fetches when it needs it."""

from lash_py import Agent, Document, Documents, ToolCall
from lash_py.testing import ScriptedModel

documents = Documents(
    [
        Document("Style", "Answer in one sentence.", always=True),
        Document("Source", path=__file__, description="The program that is running."),
        Document("Hours", load=lambda: {"open": 9, "close": 17}, description="When we are open."),
    ]
)
model = ScriptedModel([ToolCall("1", "get_context", {"title": "Hours"}), "We close at five."])
result = Agent(model, tools=[documents]).run_sync("When do you close?")
print(model.requests[0].system, end="\n\n")
print("get_context ->", result.calls[0].output.value)
print(result.text)
