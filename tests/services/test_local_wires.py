"""A real model, served by llama.cpp, on each of the three wires that it speaks."""

import anyio
import pytest

from lash_drivers import StandardDriver
from lash_py import Agent, Settings, check_history, tool
from lash_transports import HttpModel

pytestmark = pytest.mark.service

WIRES = {"openai-chat": "/v1", "openai-responses": "/v1", "anthropic": ""}
WEATHER = {"Paris": "17 degrees and sunny", "Oslo": "4 degrees and snowy", "Rome": "29 degrees"}


@tool
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return WEATHER[city]


def agent(llama, wire, **options):
    model = HttpModel(wire, "local", base_url=llama + WIRES[wire], api_key="", **options)
    settings = Settings(temperature=0, max_tokens=100)
    driver = StandardDriver(batch=False)
    return Agent(model, tools=[get_weather], driver=driver, settings=settings, max_turns=4)


def check(result, city):
    [record] = result.calls
    assert (record.call.name, record.status) == ("get_weather", "success")
    assert city in record.call.arguments
    assert result.outcome == "answered"
    assert WEATHER[city].split()[0] in result.text
    assert result.usage.input_tokens > 0 < result.usage.output_tokens


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("stream", [True, False])
def test_the_model_calls_a_tool_and_uses_its_result(llama, wire, stream):
    check(agent(llama, wire, stream=stream).run_sync("What is the weather in Paris?"), "Paris")


def test_one_conversation_crosses_all_three_wires(llama):
    history = ()
    for wire, city, backend in zip(WIRES, WEATHER, ["trio", "asyncio", "trio"], strict=True):

        async def ask(wire=wire, city=city, history=history):
            return await agent(llama, wire).run(f"What is the weather in {city}?", history=history)

        result = anyio.run(ask, backend=backend)
        check(result, city)
        history = result.history
    check_history(history)
    assert [message.role for message in history] == ["user", "assistant", "tool", "assistant"] * 3
