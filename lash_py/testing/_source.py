"""A failing run, as Python to paste into a test."""

from collections.abc import Sequence
from typing import Any

import attrs

from .. import Config, History, Input, Message, Text


def report(
    error: AssertionError, config: Config, history: Sequence[Message], inputs: Sequence[Input]
) -> AssertionError:
    """Return an error that names the law, and ends in code that breaks it again."""
    names: set[str] = set()
    lines = [f"config = {_source(config, names)}"]
    if history:
        lines += ["history = [", *(f"    {_source(m, names)}," for m in history), "]"]
    lines.append(f"machine = CheckedMachine(config{', history' * bool(history)})")
    lines += [f"machine.handle({_source(input, names)})" for input in inputs]
    head = [
        f"# To see it again, set `driver` to your {type(config.driver).__name__} and run:",
        f"from lash_py import {', '.join(sorted(names))}",
        "from lash_py.testing import CheckedMachine",
    ]
    return AssertionError("\n".join([str(error), "", *head, "", *lines]))


def _source(value: Any, names: set[str]) -> str:
    """Unlike `repr`, this leaves out defaults and nothing else."""
    if isinstance(value, frozenset):
        value = sorted(value)
    if isinstance(value, list | tuple | History):
        return f"[{', '.join(_source(item, names) for item in value)}]"
    if not attrs.has(kind := type(value)):
        return repr(value)
    names.add(kind.__name__)
    arguments = []
    for field in attrs.fields(kind):
        item = getattr(value, field.name)
        if kind is Config and field.name == "driver":
            arguments.append("driver")
        elif field.default is attrs.NOTHING:
            arguments.append(_source(_brief(item), names))
        elif field.init and item != _default(field):
            arguments.append(f"{field.alias}={_source(item, names)}")
    return f"{kind.__name__}({', '.join(arguments)})"


def _brief(value: Any) -> Any:
    """Return plain text in place of the prompt or parts that it would be converted to."""
    match value:
        case Message("user", (Text(text),)) if value == Message("user", text):
            return text
        case tuple([Text(text) as part]) if part == Text(text):
            return text
    return value


def _default(field: Any) -> object:
    if hasattr(field.default, "factory"):
        return field.default.factory()
    return field.converter(field.default) if field.converter else field.default
