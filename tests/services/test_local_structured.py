"""A real model, held to a schema by llama.cpp's own response format."""

from dataclasses import dataclass
from typing import Annotated, Literal

import pytest

import lash_transports
from lash_py import Agent, CallModel, Settings, Watch

pytestmark = pytest.mark.service


@dataclass
class City:
    name: Annotated[str, "The city's name."]
    continent: Literal["Africa", "America", "Asia", "Europe", "Oceania"]
    is_capital: bool


def ask(llama, output, prompt):
    requests = []

    class Requests(Watch):
        def step(self, input, outputs):
            requests.extend(each.request for each in outputs if isinstance(each, CallModel))

    model = lash_transports.model("llamacpp:local", base_url=llama + "/v1")
    settings = Settings(temperature=0, max_tokens=100)
    agent = Agent(model, output=output, settings=settings, observe=[lambda *_: Requests()])
    result = agent.run_sync(prompt)
    (request,) = requests
    assert request.settings.response_format and not request.tools
    assert result.outcome == "value"
    return result.value


def test_an_object(llama):
    city = ask(llama, City, "Describe the city of Paris.")
    assert isinstance(city, City)
    assert "Paris" in city.name


def test_a_scalar_is_unwrapped(llama):
    assert ask(llama, Literal["yes", "no"], "Is Paris in France?") in ("yes", "no")
