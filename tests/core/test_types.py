import json
import re
import sys
from collections import Counter, abc, deque
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag, IntEnum
from pathlib import Path
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Required,
    TypedDict,
    TypeVar,
)
from uuid import UUID

import attrs
import jsonschema
import pydantic
import pytest
from annotated_types import Gt, Interval, Len, MultipleOf, Predicate
from typing_extensions import TypeAliasType

from lash_py import Json, Schema, TypeSchema

T = TypeVar("T")
UserId = NewType("UserId", int)
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))
Nested = int | list["Nested"]
Forest = TypeAliasType("Forest", "dict[str, Forest] | date")
DAY = date(2025, 1, 31)


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Level(IntEnum):
    LOW = 1


class Mode(Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    when: date = DAY


@dataclass
class Item:
    """Something in stock.

    Attributes:
        title: What it is called.
    """

    title: str
    colour: Colour = Colour.RED
    tags: list[str] = field(default_factory=list)
    count: ClassVar[int] = 0


@dataclass
class Dated:
    date: "date" = DAY


@attrs.define
class Account:
    _age: int = attrs.field(validator=attrs.validators.in_([1, 2]))
    notes: list[date] = attrs.Factory(list)


@dataclass
class Tree(Generic[T]):
    value: T
    children: "list[Tree[T]]" = field(default_factory=list)


@dataclass
class Box(Generic[T]):
    content: T


@dataclass
class DateBox(Box[list[date]]):
    label: str = ""


class Query(TypedDict):
    day: date
    limit: "NotRequired[int]"


class Search(Query, total=False):
    text: "Required[str]"
    page: int


class Cat(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)
    kind: Literal["cat"]
    title: str = pydantic.Field("", alias="Title")
    born: date = DAY


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    pups: list["Dog"] = []


class Home(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind")
    rooms: int = 1

    @pydantic.field_validator("rooms")
    @classmethod
    def some(cls, rooms):
        if not rooms:
            raise ValueError("a home has rooms")
        return rooms


def load(tp, data):
    described = TypeSchema(tp)
    jsonschema.Draft202012Validator.check_schema(described.schema)
    assert Schema(described.schema).problem(data) is None
    return described.load(data)


ROUND_TRIPS = [
    (None, None),
    (Any, {"a": [1, None]}),
    (UserId, 7),
    (bytes, b"\xff\x00"),
    (datetime, datetime(2025, 1, 31, 9, 30, tzinfo=UTC)),
    (time, time(9, 30)),
    (list[timedelta], [timedelta(days=-2, microseconds=5), timedelta(hours=3)]),
    (UUID, UUID(int=5)),
    (Decimal, Decimal("0.10")),
    (Path, Path("a/b")),
    (list[Literal[1, True, "a", None, Colour.RED]], [1, True, "a", None, Colour.RED]),
    (Mode, Mode.READ | Mode.WRITE),
    (set[int], {1, 2}),
    (frozenset[date], frozenset({DAY})),
    (deque[Level], deque([Level.LOW])),
    (tuple, (1, "a")),
    (tuple[()], ()),
    (tuple[date, ...], (DAY, DAY)),
    (tuple[int, date], (1, DAY)),
    (abc.Mapping[date, abc.Sequence[Colour]], {DAY: [Colour.RED]}),
    (dict[int, str], {-1: "a"}),
    (dict[Level, bool], {Level.LOW: True}),
    (dict[tuple[int, bool], float], {(1, True): 0.5}),
    (dict[int | date, int], {1: 1, DAY: 2}),
    (Counter[str], Counter("aab")),
    (Point, Point(1)),
    (Item, Item("a", Colour.BLUE, ["t"])),
    (Dated, Dated()),
    (Account, Account(1, [DAY])),
    (Search, {"day": DAY, "text": "a"}),
    (Tree[date], Tree(DAY, [Tree(DAY)])),
    (tuple[Tree[date], Tree[str]], (Tree(DAY, [Tree(DAY)]), Tree("a", [Tree("2025-01-31")]))),
    (Box[Box[date]], Box(Box(DAY))),
    (Box, Box([1])),
    (DateBox, DateBox([DAY])),
    (Pair[date], (DAY, DAY)),
    (Forest, {"a": {"b": DAY}}),
    (list[Home], [Home(pet=Cat(kind="cat")), Home(pet=Dog(kind="dog", pups=[Dog(kind="dog")]))]),
    (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/")),
    (list[Item | Account | Tree[int] | None], [Account(1), Item("a"), Tree(1, [Tree(2)]), None]),
    (list[str | UUID | datetime | date], ["a", UUID(int=1), datetime(2025, 1, 1, 1), DAY]),
    (list[bytes | str | Colour], ["abcd", Colour.RED]),
    (list[float | int | bool], [1, 1.0, True]),
    (list[dict[str, str] | Dated], [{"a": "b"}, Dated()]),
]


@pytest.mark.parametrize(("tp", "value"), ROUND_TRIPS, ids=[str(tp) for tp, _ in ROUND_TRIPS])
def test_a_value_comes_back_from_its_json_form(tp, value):
    loaded = load(tp, Json(value).value)
    assert loaded == value
    assert isinstance(value, abc.Set) or repr(loaded) == repr(value)


@pytest.mark.parametrize(
    ("tp", "data", "value"),
    [
        (int, 3.0, 3),
        (int | str, 3.0, 3),
        (Level, 1.0, Level.LOW),
        (float | None, 3, 3.0),
        (Decimal, 0.1, Decimal("0.1")),
        (timedelta, "P1DT2H", timedelta(hours=26)),
        (Point, [1], Point(1)),
        (Annotated[Decimal, MultipleOf(0.05)], "0.15", Decimal("0.15")),
        (Annotated[bytes, Len(0, 3)], "YWJj", b"abc"),
        (Annotated[str, pydantic.AfterValidator(str.upper)], "a", "A"),
        (Annotated[str, pydantic.StringConstraints(strip_whitespace=True)], " a ", "a"),
    ],
)
def test_other_spellings_arrive_as_the_type(tp, data, value):
    assert repr(load(tp, data)) == repr(value)


@pytest.mark.parametrize(
    ("tp", "data"),
    [
        (int, True),
        (Colour, "RED"),
        (tuple[int, str], [1]),
        (tuple[int, str], ["a", 1]),
        (set[int], [1, 1]),
        (dict[int, int], {"a": 1}),
        (dict[Colour, int], {"green": 1}),
        (Item, {"title": "a", "count": 1}),
        (Search, {"day": "2025-01-31"}),
        (Tree[int], {"value": 1, "children": [{"value": "a"}]}),
        (Annotated[int, Interval(gt=0, le=5)], 0),
        (Annotated[list[int] | None, Len(1)], []),
        (Annotated[str, pydantic.Field(pattern="^a")], "b"),
        (Home, {"pet": {"kind": "dog", "pups": [{"kind": "cat"}]}}),
    ],
)
def test_the_schema_refuses_what_is_not_the_type(tp, data):
    assert Schema(TypeSchema(tp).schema).problem(data)


@pytest.mark.parametrize(
    ("tp", "data", "message"),
    [
        (DateBox, {"content": ["2025-02-30"]}, "content[0]: '2025-02-30' is not a valid date"),
        (dict[str, Account], {"a": {"age": 3}}, "a: '_age' must be in [1, 2] (got 3)"),
        (list[Home], [{"pet": {"kind": "cat"}, "rooms": 0}], "[0].rooms: Value error, a home has"),
        (Box[Dated | Item], {"content": {"date": "x"}}, "content.date: 'x' is not a valid date"),
        (date | UUID, "x", "'x' is not a valid date, such as 2025-01-31; 'x' is not a valid UUID"),
        (dict[float, int], {"x": 1}, "x: not a valid key"),
        (Decimal, "NaN", "'NaN' is not a valid decimal"),
        (bytes, "a$b", "'a$b' is not a valid base64"),
        (timedelta, "soon", "'soon' is not a valid duration"),
        (Annotated[Decimal, Gt(0)], "-1", "'-1' must be greater than 0"),
        (Annotated[date, Gt(DAY)], "2025-01-01", "'2025-01-01' must be greater than 2025-01-31"),
        (Annotated[str, Predicate(str.islower)], "A", "'A' must pass islower"),
        pytest.param(float, 10**400, "int too large", id="overflow"),
    ],
)
def test_a_refusal_names_the_place_and_the_reason(tp, data, message):
    with pytest.raises(ValueError, match="^" + re.escape(message)):
        load(tp, data)


def test_a_class_is_written_in_place_with_its_docs_and_defaults():
    assert TypeSchema(Item).schema == {
        "type": "object",
        "description": "Something in stock.",
        "properties": {
            "title": {"type": "string", "description": "What it is called."},
            "colour": {"type": "string", "enum": ["red", "blue"], "default": "red"},
            "tags": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["title"],
        "additionalProperties": False,
    }
    assert "default" not in json.dumps(TypeSchema(Account).schema)


def test_notes_become_keywords():
    tp = Annotated[int | None, "How many.", pydantic.Field(ge=1), object()]
    assert TypeSchema(tp).schema == {
        "anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}],
        "description": "How many.",
    }


def test_only_recursive_types_are_defined_apart():
    schema = TypeSchema(list[Home]).schema
    assert list(schema["$defs"]) == ["Dog"]
    assert json.dumps(schema).count("$defs") == 3
    assert '"title"' not in json.dumps(schema)
    assert TypeSchema(Tree[int]).schema["type"] == "object"


def test_a_plain_alias_may_name_itself():
    @dataclass
    class Holder:
        value: Nested
        scale: InitVar[int] = 1

    assert load(Holder, {"value": [1, [2.0]], "scale": 2}) == Holder([1, [2]])


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the `type` statement is new in 3.12")
def test_the_type_statement():
    names = {}
    exec("type Deep[T] = T | list[Deep[T]]", names)
    assert load(names["Deep"][date], [["2025-01-31"]]) == [[DAY]]


def test_loading_shares_nothing_with_the_data():
    data = {"a": [1]}
    load(dict[str, Any], data)["a"].append(2)
    assert data == {"a": [1]}


@dataclass
class Endless(Generic[T]):
    inner: "Endless[list[T]]"


@pytest.mark.parametrize(
    ("tp", "message"),
    [
        (complex, "complex has no JSON form"),
        (list[abc.Callable[[], int]], "Callable has no JSON form"),
        (attrs.make_class("Odd", {"x": attrs.field(type=type)}), "Odd.x: type has no JSON form"),
        ("Missing", "'Missing' is not defined"),
        (5, "5 is not a type"),
        (Endless[int], "Endless nests without end"),
    ],
)
def test_a_type_with_no_json_form_is_named(tp, message):
    with pytest.raises(TypeError, match=message):
        TypeSchema(tp)
