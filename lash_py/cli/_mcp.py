"""The `mcpServers` files that MCP clients share."""

import os
import re
from typing import Any

from lash_transports import McpServer

from .._recording._text import decode
from ._files import about, json_object, read_bytes

_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]+?)(?::-([^}]*))?\}")
_NAMES = {str: "a string", list: "a list", dict: "an object", bool: "true or false"}


def load_servers(paths: list[str]) -> list[McpServer]:
    """Return the servers, not yet connected. If there are several, each prefixes its tools."""
    entries = []
    for path in paths:
        with about(path):
            content = json_object(decode(read_bytes(path)))
            servers = content.get("mcpServers", content.get("servers"))
            if not isinstance(servers, dict):
                raise ValueError('expected {"mcpServers": {"NAME": {"command": ...}}}')
        for name, entry in sorted(servers.items()):
            with about(place := f"{path}: server {name!r}"):
                if not isinstance(entry, dict):
                    raise ValueError('expected an object with a "command" or a "url"')
                if not _field(entry, "disabled", bool):
                    entries.append((place, name, entry))
    made = []
    for place, name, entry in entries:
        with about(place):
            prefix = re.sub(r"[^A-Za-z0-9_-]", "_", name) + "_" if len(entries) > 1 else ""
            made.append(_server(name, entry, prefix))
    return made


def _server(name: str, entry: dict[str, Any], prefix: str) -> McpServer:
    trusted = _field(entry, "autoApprove", list) + _field(entry, "alwaysAllow", list)
    options: Any = {"name": name, "prefix": prefix, "approval": lambda t: t.name not in trusted}
    if command := _field(entry, "command", str):
        args, cwd = _field(entry, "args", list), _field(entry, "cwd", str)
        return McpServer.stdio(
            os.path.expanduser(_expanded(command)),
            *map(_expanded, args),
            env={key: _expanded(value) for key, value in _field(entry, "env", dict).items()},
            cwd=os.path.expanduser(_expanded(cwd)) or None,
            **options,
        )
    if not (url := _field(entry, "url", str) or _field(entry, "serverUrl", str)):
        raise ValueError('it needs a "command" or a "url"')
    if entry.get("type") == "sse":
        raise ValueError('the old "sse" transport is not supported; use its streamable HTTP URL')
    headers = {key: _expanded(value) for key, value in _field(entry, "headers", dict).items()}
    return McpServer.http(_expanded(url), headers=headers, **options)


def _field(entry: dict[str, Any], key: str, kind: type) -> Any:
    value = kind() if entry.get(key) is None else entry[key]
    if not isinstance(value, kind):
        raise ValueError(f'"{key}" must be {_NAMES[kind]}')
    return value


def _expanded(value: object) -> str:
    """Return a string, number or boolean as text, with `${NAME}` taken from the environment."""

    def variable(match: re.Match[str]) -> str:
        if (found := os.environ.get(match[1], match[2])) is None:
            raise ValueError(f"the environment variable {match[1]} is not set")
        return found

    if isinstance(value, int | float):
        return str(value).lower()
    if not isinstance(value, str):
        raise ValueError('"args", "env" and "headers" may hold only strings')
    return _VARIABLE.sub(variable, value)
