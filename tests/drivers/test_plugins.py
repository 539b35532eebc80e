"""Drivers from other distributions, and what a type checker makes of `output=`."""

import subprocess
import sys
from pathlib import Path

import pytest

from lash_py import Agent, ModelInfo
from lash_py.testing import ScriptedModel

SOURCE = """
from attrs import evolve
from lash_drivers import StandardDriver

class Pirate(StandardDriver):
    def prepare(self, ctx):
        return super().prepare(evolve(ctx, system="Arr."))
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, driver_name):
        info = tmp_path / package / f"{package}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        points = f"[lash_py.drivers]\n{driver_name} = {package}:Pirate\n"
        (info / "entry_points.txt").write_text(points)
        (info.parent / f"{package}.py").write_text(SOURCE)
        monkeypatch.syspath_prepend(info.parent)

    yield install
    sys.modules.pop("pirates", None)


def test_a_driver_in_another_package_is_found_and_composes(install):
    with pytest.raises(ValueError, match=r"'pirate'.*fenced, standard, structured"):
        Agent(ScriptedModel([]), driver="pirate")
    install("pirates", "pirate")
    model = ScriptedModel(["Ahoy.", "3"])
    assert Agent(model, driver="pirate").run_sync("Hi").text == "Ahoy."
    assert Agent(model, driver="pirate", output=int).run_sync("Hi").value == 3
    assert [request.system for request in model.requests] == ["Arr.", "Arr."]


def test_two_claims_of_one_name_are_an_error_naming_both(install):
    install("rivals", "fenced")
    with pytest.raises(ValueError, match=r"lash-py \(lash_drivers:FencedDriver\).*rivals \("):
        Agent(ScriptedModel([]), driver="fenced")


def test_a_model_without_tools_gets_the_fenced_driver():
    def roll() -> int:
        return 4

    model = ScriptedModel(["```\nCALL roll\n```", "[4]"], info=ModelInfo("m", tools=False))
    result = Agent(model, [roll], output=list[int]).run_sync("Roll.")
    assert (result.value, result.calls[0].output.value) == ([4], 4)


TYPED = """
from dataclasses import dataclass
from typing import Any, assert_type
from lash_drivers import FencedDriver, StructuredDriver
from lash_py import Agent, Summariser, Transcriber

@dataclass
class City:
    name: str

async def main(m: str) -> None:
    assert_type(Agent(m, output=City).run_sync("").value, City)
    assert_type((await Agent(m, output=list[City]).run("")).value, list[City])
    assert_type(Agent(m, output={"type": "string"}).run_sync("").value, Any)
    driver = StructuredDriver(City, FencedDriver())
    assert_type(Agent(m, driver=driver, output=City).run_sync("").value, City)
    Agent(m, advise=[Transcriber(lambda audio: ""), Summariser(m)])
    assert_type(Agent(m, output=City).run_sync("").value, str)  # type: ignore[assert-type]
"""


def test_the_value_has_the_outputs_type_for_mypy(tmp_path):
    pytest.importorskip("mypy", reason="mypy is in the lint group")
    (path := tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", path]
    root = Path(__file__).parents[2]
    checked = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
