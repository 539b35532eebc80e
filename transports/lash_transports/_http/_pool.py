"""Idle lines, lent to one exchange at a time, and closed however their model or loop ends.

A pool is a stack for blocking code and one more for each event loop, since an async connection
can only be used, or closed, on the loop that opened it. Nothing here takes a lock, because the
garbage collector may call `Pool.close` at any point in any thread.
"""

import asyncio
import os
import socket
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import anyio
import anyio.lowlevel
import httpcore2
import httpx2
from attrs import define

from ._lines import Route

KEEP_ALIVE = 30.0  # Seconds. Long enough for most tools, and short of what middleboxes allow.
GRACE = 1.0  # Seconds for a body to end after its last event, which lets the line be used again.

Head: TypeAlias = tuple[int, dict[str, str]]


@define(eq=False)
class _Line:
    connection: Any
    era: tuple[int, int]
    expires: float = 0.0
    socket: "socket.socket | None" = None


class Pool:
    """One model's lines."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.idle: deque[_Line] = deque()
        self._closings = 0

    @property
    def era(self) -> tuple[int, int]:
        """Changes on `close` and after a fork. A line from another era is not used again."""
        return self._closings, os.getpid()

    def close(self) -> None:
        """Close the idle lines, async ones at their loop's next turn, and the rest on return."""
        self._closings += 1
        while line := _pop(self.idle):
            line.connection.close()
        for loop in _LOOPS.copy().values():
            loop.drain_soon(self)

    async def aclose(self) -> None:
        """The same, and wait for the running loop's lines to close."""
        if loop := _LOOPS.get(anyio.lowlevel.current_token().native_token):
            await loop.drain(self)
        self.close()

    def take(self, idle: deque[_Line]) -> tuple[_Line | None, bool]:
        """Return a line from `idle`, stale ones first, and whether it is fit for use."""
        try:
            era, now = self.era, time.monotonic()
            line = idle.popleft() if idle[0].expires < now else idle.pop()
        except IndexError:
            return None, False
        return line, line.era == era and line.expires >= now


def _pop(idle: deque[_Line]) -> _Line | None:
    try:
        return idle.pop()
    except IndexError:
        return None


class _Loop:
    """The idle lines of every pool on one event loop."""

    def __init__(self, token: Any) -> None:
        self.token = token  # The asyncio loop, or trio's token.
        self.idle: dict[Pool, deque[_Line]] = {}
        self.running = True
        self.guard = self._until_shutdown()
        self._tasks: set[asyncio.Task[None]] = set()

    async def _until_shutdown(self) -> AsyncGenerator[None]:
        # Both kinds of loop close their async generators last, and offer no other shutdown hook.
        try:
            yield
        finally:
            self.running = False
            _LOOPS.pop(self.token, None)
            for pool in list(self.idle):
                await self.drain(pool)

    async def drain(self, pool: Pool) -> None:
        while line := _pop(self.idle.get(pool, deque())):
            await _aclose(line.connection)
        self.idle.pop(pool, None)

    def drain_soon(self, pool: Pool) -> None:
        if pool in self.idle:
            with suppress(RuntimeError):  # The loop has just ended.
                if isinstance(self.token, asyncio.AbstractEventLoop):
                    self.token.call_soon_threadsafe(self._spawn, pool)
                else:
                    self.token.run_sync_soon(self._spawn, pool)

    def _spawn(self, pool: Pool) -> None:
        if not self.running:
            return
        if isinstance(self.token, asyncio.AbstractEventLoop):
            self._tasks.add(task := self.token.create_task(self.drain(pool)))
            task.add_done_callback(self._tasks.discard)
        else:
            import trio

            with suppress(RuntimeError):  # The loop is ending, so the guard will do it.
                trio.lowlevel.spawn_system_task(self.drain, pool)


_LOOPS: dict[object, _Loop] = {}


async def _running_loop() -> _Loop:
    token = anyio.lowlevel.current_token().native_token
    if (loop := _LOOPS.get(token)) is None:
        for other in _LOOPS.copy():  # Forget loops that were closed without being shut down.
            if isinstance(other, asyncio.AbstractEventLoop) and other.is_closed():
                _LOOPS.pop(other, None)
        loop = _LOOPS[token] = _Loop(token)
        await anext(loop.guard)
    return loop


async def _aclose(*things: Any) -> None:
    with anyio.CancelScope(shield=True):
        for thing in things:
            if hasattr(thing, "aclose"):
                with suppress(Exception):  # A loop that shuts down may be closing it too.
                    await thing.aclose()


def _head(response: httpcore2.Response) -> Head:
    headers = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in response.headers}
    return response.status, headers


def _decoding(headers: dict[str, str], chunks: Any) -> httpx2.Response:
    """We ask for no compression, but some gateways compress anyway."""
    encoding = headers["content-encoding"].encode("latin-1")
    return httpx2.Response(200, headers={b"content-encoding": encoding}, content=chunks)


class AsyncExchange:
    """One request on a borrowed line: `send`, read `chunks`, and always `release`."""

    chunks: AsyncIterator[bytes]

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._line: _Line | None = None
        self._opened: list[Any] = []

    async def send(self, request: httpcore2.Request) -> Head:
        """Return the response's status and headers."""
        pool = self._pool
        self._loop = await _running_loop()
        while True:
            line, fit = pool.take(self._loop.idle.get(pool) or deque())
            if line is None:
                line, fit = _Line(pool.route.open_async(), pool.era), True
            self._line = line
            if fit:
                try:
                    self._response = response = await line.connection.handle_async_request(request)
                    break
                except httpcore2.ConnectionNotAvailable:
                    pass  # The server hung up while it was idle, and nothing was sent.
            await _aclose(line.connection)
        head = _head(response)
        self.chunks = aiter(response.stream)
        self._opened = [response, self.chunks]
        if "content-encoding" in head[1]:
            self.chunks = _decoding(head[1], self.chunks).aiter_bytes()
            self._opened.append(self.chunks)
        return head

    async def drain(self) -> bool:
        """Return whether the body ends within `GRACE`."""
        with anyio.move_on_after(GRACE):
            async for _ in self.chunks:
                pass
            return True
        return False

    async def release(self, *, whole: bool) -> None:
        """Give the line back if the `whole` body was read, and otherwise close it."""
        if (line := self._line) is None:
            return
        kept = False
        try:
            if whole:
                with suppress(Exception):
                    await self._response.aclose()
                    kept = line.era == self._pool.era and not line.connection.is_closed()
        finally:
            if kept and self._loop.running:
                line.expires = time.monotonic() + KEEP_ALIVE
                self._loop.idle.setdefault(self._pool, deque()).append(line)
            else:
                await _aclose(line.connection, *self._opened)


class Exchange:
    """The same for blocking code, where another thread may `abort` it."""

    chunks: Iterator[bytes]

    def __init__(self, pool: Pool) -> None:
        self.aborted = False
        self._pool = pool
        self._line: _Line | None = None
        self._opened: list[Any] = []
        self._socket: socket.socket | None = None
        self._lock = threading.RLock()  # So that no abort hits a socket that was given back.

    def abort(self) -> None:
        """Wake a blocked read or write, and end the connection."""
        with self._lock:
            self.aborted = True
            if self._socket is not None:
                with suppress(OSError):
                    # Not SSLSocket.shutdown, which would pull TLS from under the reader.
                    socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _watch(self, sock: socket.socket | None) -> None:
        with self._lock:
            self._socket = sock
            if self.aborted:
                self.abort()

    def _trace(self, event: str, info: dict[str, Any]) -> None:
        """Learn a new connection's socket before the response comes."""
        assert self._line is not None
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self._line.socket = info["return_value"].get_extra_info("socket")
        elif event == "http11.send_request_headers.started":  # An HTTP/2 socket is shared.
            self._watch(self._line.socket)

    def send(self, request: httpcore2.Request) -> Head:
        """Return the response's status and headers."""
        pool = self._pool
        request.extensions["trace"] = self._trace
        while True:
            if self.aborted:
                raise ConnectionAbortedError
            line, fit = pool.take(pool.idle)
            if line is None:
                line, fit = _Line(pool.route.open(), pool.era), True
            self._line = line
            if fit:
                try:
                    self._response = response = line.connection.handle_request(request)
                    break
                except httpcore2.ConnectionNotAvailable:
                    pass
            line.connection.close()
        del request.extensions["trace"]
        stream = response.extensions.get("network_stream")
        if stream and response.extensions.get("http_version", b"").startswith(b"HTTP/1"):
            self._watch(stream.get_extra_info("socket"))
        head = _head(response)
        self.chunks = iter(response.stream)
        self._opened = [self.chunks, response]
        if "content-encoding" in head[1]:
            self.chunks = _decoding(head[1], self.chunks).iter_bytes()
        return head

    def drain(self) -> bool:
        """Return whether the body ends within `GRACE`. A user's client keeps its own timeout."""
        deadline, stream = time.monotonic() + GRACE, self._response.extensions.get("network_stream")
        ends = (time.monotonic() < deadline for _ in self.chunks)
        if stream is None or self._pool.route.clients:
            return all(ends)
        # httpcore2 fixes the timeout as the body begins, so it is shortened underneath.
        read = stream.read
        stream.read = lambda max_bytes, timeout=None: read(max_bytes, GRACE)
        try:
            return all(ends)
        finally:
            del stream.read

    def release(self, *, whole: bool) -> None:
        """Give the line back if the `whole` body was read, and otherwise close it."""
        if (line := self._line) is None:
            return
        self._watch(None)
        for thing in self._opened:
            with suppress(Exception):
                thing.close()
        pool = self._pool
        if whole and not self.aborted and line.era == pool.era and not line.connection.is_closed():
            line.expires = time.monotonic() + KEEP_ALIVE
            pool.idle.append(line)
        else:
            line.connection.close()
