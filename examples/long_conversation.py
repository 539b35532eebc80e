"""The history keeps growing, while summaries keep each request small."""

from lash_py import Agent, History, Summariser, estimate_tokens
from lash_py.testing import ScriptedModel

model = ScriptedModel(lambda request: "Here is a thorough answer. " * 20)
cheap = ScriptedModel(lambda request: "The user is asking about one chapter after another.")
agent = Agent(model, advise=Summariser(cheap, threshold=600))

history = History()
for chapter in range(1, 13):
    history = agent.run_sync(f"What happens in chapter {chapter}?", history=history).history
    sent = sum(map(estimate_tokens, model.requests[-1].messages))
    print(f"{len(history):2} messages kept, about {sent:3} tokens sent")
