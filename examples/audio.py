"""A voice message for a model that takes no audio."""

from lash_py import Agent, Attachment, Transcriber
from lash_py.testing import ScriptedModel


def transcribe(audio: Attachment) -> str:
    """Stands in for a speech-to-text service. It could be async."""
    print("Transcribing", audio.name)
    return "What time do you open?"


model = ScriptedModel(["At nine.", "At five."])
agent = Agent(model, advise=Transcriber(transcribe))
first = agent.run_sync(Attachment("audio/wav", b"RIFF", name="question.wav"))
second = agent.run_sync("And close?", history=first.history)

print("The model reads:", model.requests[1].messages[0].text)
print("The history keeps:", second.history[0].parts[0].name)
