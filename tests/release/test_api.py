"""A program written against a release keeps working in every later one."""

import json
from pathlib import Path

import pytest

from scripts import api

PINS = sorted(Path(__file__).parent.glob("api-*.json"))


def split(parameters):
    stars = [n for n, text in enumerate(parameters) if text.startswith("*")]
    at = stars[0] if stars else len(parameters)
    return parameters[:at], set(parameters[at:]) - {"*"}


def still_works(old, new):
    """Whether every call that fitted the old parameters means the same with the new."""
    if old is None or new is None:
        return old is None
    (old_places, old_keywords), (new_places, new_keywords) = split(old), split(new)
    added = [*new_places[len(old_places) :], *(new_keywords - old_keywords)]
    return (
        new_places[: len(old_places)] == old_places
        and old_keywords <= new_keywords
        and all("=" in text or text.startswith("*") for text in added)
    )


def test_every_released_name_and_signature_is_still_there():
    assert PINS
    today = api.surface()
    for pin in PINS:
        broken = {
            name: today.get(name, "removed")
            for name, old in json.loads(pin.read_text()).items()
            if name not in today or not still_works(old, today[name])
        }
        assert not broken, f"these break {pin.stem}"


@pytest.mark.parametrize(
    ("new", "works"),
    [
        (["a", "b=1", "d=0", "*", "e=0", "c=2"], True),
        (["b=1", "a", "*", "c=2"], False),
        (["a", "b=2", "*", "c=2"], False),
        (["a", "b=1"], False),
        (["a", "b=1", "*", "c=2", "e"], False),
        (None, False),
    ],
)
def test_a_break_is_told_from_an_addition(new, works):
    assert still_works(["a", "b=1", "*", "c=2"], new) == works


def test_the_reference_lists_every_name_and_each_has_a_docstring():
    page = (api.ROOT / "docs/api.md").read_text(encoding="utf-8")
    for _, name, item in api.names():
        assert f"### {name}\n" in page, "run `make api`"
        if api.parameters(item) is not None:
            assert f"`{name}({', '.join(api.parameters(item))})`" in page, "run `make api`"
            assert item.__doc__, name
