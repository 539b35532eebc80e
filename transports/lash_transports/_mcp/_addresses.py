"""Where a server is, how to reach it, and what must not be shown of that."""

import logging
import os
import re
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, urlsplit

log = logging.getLogger("lash_py.mcp")
log.addHandler(logging.NullHandler())

Path: TypeAlias = str | os.PathLike[str]
_MAX_EVENT = 64 << 20  # The SDK's own limit, 1 MiB, is less than a screenshot.


class _Address:
    def __init__(self, name: str, secrets: Iterable[str]) -> None:
        self.name = name
        words = {word for secret in secrets for word in (secret, *secret.split()) if len(word) >= 8}
        self._secrets = sorted(words, key=len, reverse=True)

    def redact(self, text: str) -> str:
        """Return `text` without credentials or terminal controls."""
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


class Stdio(_Address):
    """A command to run."""

    def __init__(
        self, command: Path, args: Iterable[Path], env: Mapping[str, str], cwd: Path | None
    ) -> None:
        words = [command, *args]
        if not all(isinstance(word, str | os.PathLike) for word in words):
            raise TypeError('give the command and each argument as a string: stdio("uvx", "name")')
        if wrong := [key for key, value in env.items() if not isinstance(value, str)]:
            raise TypeError(f"env[{wrong[0]!r}] must be a string")
        self._command, *self._args = [os.fspath(word) for word in words]
        self._env, self._cwd = dict(env), None if cwd is None else os.fspath(cwd)
        # What an interpreter or launcher runs; later arguments may be credentials.
        script = [arg for arg in self._args if arg not in ("-m", "-y")][:1]
        shown = [self._command, *(arg for arg in script if not re.search(r"^-|://|\s", arg))]
        super().__init__(" ".join(map(os.path.basename, shown)), env.values())

    @asynccontextmanager
    async def connect(self, notes: deque[str]) -> AsyncIterator[Any]:
        """Yield the SDK's streams. The last lines of standard error go to `notes`."""
        from mcp import StdioServerParameters, stdio_client

        parameters = StdioServerParameters(
            command=self._command, args=self._args, env=self._env, cwd=self._cwd
        )
        source, sink = os.pipe()
        reader = threading.Thread(target=self._read_errors, args=(source, notes), daemon=True)
        reader.start()
        try:
            with open(sink, "w") as errors:
                async with stdio_client(parameters, errors) as streams:
                    yield streams
        finally:
            reader.join(1)  # A process that the server left behind may hold the pipe open.

    def _read_errors(self, source: int, notes: deque[str]) -> None:
        with open(source, errors="replace") as lines:
            while line := lines.readline(1 << 16):
                notes.append(line := self.redact(line.rstrip())[:500])
                log.info("%s: %s", self.name, line)


class Http(_Address):
    """A URL, with the headers to send."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("an MCP server's URL begins with http:// or https:// and a host")
        for key, value in headers.items():
            if not isinstance(value, str) or not re.fullmatch(r"[ -~\t]*", value.strip()):
                raise ValueError(f"the header {key!r} must be one line of ASCII text")
        self._url, self._headers = url, {key: value.strip() for key, value in headers.items()}
        secrets = [*self._headers.values(), parts.password or "", parts.query]
        secrets += [value for _, value in parse_qsl(parts.query)]
        super().__init__(parts.netloc.rpartition("@")[2], secrets)

    @asynccontextmanager
    async def connect(self, notes: deque[str]) -> AsyncIterator[Any]:
        """Yield the SDK's streams. A refusal's status, which the SDK drops, goes to `notes`."""
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async def inspect(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                notes.clear()
                status = f"HTTP {response.status_code} {response.reason_phrase}"
                if response.status_code in (502, 503, 504):  # A gateway has lost the server.
                    raise httpx2.NetworkError(status)
                if response.is_error:
                    notes.append(status)

        async with (
            httpx2.AsyncClient(
                headers=self._headers,
                timeout=httpx2.Timeout(None, connect=30),
                limits=httpx2.Limits(max_connections=None),
                event_hooks={"response": [inspect]},
            ) as client,
            streamable_http_client(
                self._url,
                http_client=client,
                max_sse_event_size=_MAX_EVENT,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


Address: TypeAlias = Stdio | Http
