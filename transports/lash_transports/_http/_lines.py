"""Lines: things that carry one request at a time, all with httpcore2's connection interface.

Without a proxy or the user's own client, a line is a bare httpcore2 connection, the engine under
httpx2. That skips the layers that do nothing for us (cookies, redirects, a pool that is scanned
whole on every request), which are a third of a request's cost.
"""

import os
import ssl
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias
from urllib.request import getproxies

import anyio
import httpcore2
import httpx2

Client: TypeAlias = httpx2.Client | httpx2.AsyncClient
Proxy: TypeAlias = str | httpx2.URL | httpx2.Proxy


class WrongClient(Exception):
    """The user's client is blocking and the call is async, or the other way round."""


class Route:
    """Opens lines to one origin."""

    def __init__(self, url: httpx2.URL, clients: Iterable[Client], proxy: Proxy | None) -> None:
        self.clients = tuple(clients)
        self._origin = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port).origin
        self._proxy = proxy
        # Whether NO_PROXY exempts this host is left to httpx2's client.
        self._proxied = proxy is not None or not getproxies().keys().isdisjoint([url.scheme, "all"])

    def open(self) -> httpcore2.ConnectionInterface:
        """Return a blocking line, which connects when it is first used."""
        if self.clients:
            return _ViaClient(self._client(httpx2.Client), ours=False)
        if self._proxied:
            return _ViaClient(httpx2.Client(verify=self._tls(), proxy=self._proxy), ours=True)
        return httpcore2.HTTPConnection(self._origin, self._tls())

    def open_async(self) -> httpcore2.AsyncConnectionInterface:
        """The same, for the running event loop."""
        if self.clients:
            return _AsyncViaClient(self._client(httpx2.AsyncClient), ours=False)
        if self._proxied:
            client = httpx2.AsyncClient(verify=self._tls(), proxy=self._proxy)
            return _AsyncViaClient(client, ours=True)
        return httpcore2.AsyncHTTPConnection(self._origin, self._tls(), network_backend=_Backend())

    def _client(self, kind: type[Client]) -> Any:
        for client in self.clients:
            if isinstance(client, kind):
                return client
        raise WrongClient(
            f"this call needs an httpx2.{kind.__name__}, and client= holds none; "
            "pass one, or a pair with both kinds"
        )

    def _tls(self) -> ssl.SSLContext:
        secure = self._origin.scheme == b"https"
        return _context(secure, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=8)
def _context(secure: bool, *environment: str | None) -> ssl.SSLContext:
    """Loading certificates takes tens of milliseconds, so do it once, and not for plain HTTP."""
    return httpx2.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class _Backend(httpcore2.AutoBackend):
    async def connect_tcp(self, *args: Any, **kwargs: Any) -> httpcore2.AsyncNetworkStream:
        return _OneWrite(await super().connect_tcp(*args, **kwargs))


class _OneWrite(httpcore2.AsyncNetworkStream):
    """Sends a request's head and body together: each write costs a timer and a turn of the loop."""

    def __init__(self, stream: httpcore2.AsyncNetworkStream) -> None:
        self._stream = stream
        self._unsent: list[bytes] = []
        self._timeout: float | None = None

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent.append(buffer)
        self._timeout = timeout

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent:
            unsent, self._unsent = self._unsent, []
            with suppress(httpcore2.WriteError):  # A server that stops reading may still say why.
                await self._stream.write(b"".join(unsent), self._timeout)
        return await self._stream.read(max_bytes, timeout)

    async def start_tls(self, *args: Any, **kwargs: Any) -> httpcore2.AsyncNetworkStream:
        return _OneWrite(await self._stream.start_tls(*args, **kwargs))

    async def aclose(self) -> None:
        await self._stream.aclose()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


def _request(client: Client, request: httpcore2.Request) -> httpx2.Request:
    url = request.url
    origin = httpx2.URL(scheme=url.scheme.decode(), host=url.host.decode(), port=url.port)
    return client.build_request(
        "POST",
        origin.copy_with(raw_path=url.target),
        headers=request.headers,
        content=b"".join(request.stream),  # type: ignore[arg-type]
        extensions=dict(request.extensions),
    )


class _Body:
    """An httpx2 response's decoded body, as an httpcore2 response's stream."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response
        self.close = response.close

    def __iter__(self) -> Iterator[bytes]:
        return self._response.iter_bytes()

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._chunks = self._response.aiter_bytes()
        return self._chunks

    async def aclose(self) -> None:
        if self._response.is_closed:
            return
        # Closed from outside, httpx2's generators leave the innermost to the garbage collector,
        # and trio warns of that. So read what is buffered, and let a cancellation unwind them.
        with anyio.CancelScope() as scope, suppress(Exception):
            scope.cancel()
            buffered = 1 << 17
            while buffered > 0:
                buffered -= len(await anext(self._chunks))
        await self._response.aclose()


def _response(response: httpx2.Response) -> httpcore2.Response:
    headers = [pair for pair in response.headers.raw if pair[0].lower() != b"content-encoding"]
    return httpcore2.Response(
        response.status_code,
        headers=headers,
        content=_Body(response),
        extensions=response.extensions,
    )


class _ViaClient(httpcore2.ConnectionInterface):
    def __init__(self, client: httpx2.Client, *, ours: bool) -> None:
        self._client, self._ours = client, ours

    def handle_request(self, request: httpcore2.Request) -> httpcore2.Response:
        built = _request(self._client, request)
        return _response(self._client.send(built, stream=True, follow_redirects=False))

    def is_closed(self) -> bool:
        return not self._ours  # The user's client keeps its own connections.

    def close(self) -> None:
        if self._ours:
            self._client.close()


class _AsyncViaClient(httpcore2.AsyncConnectionInterface):
    def __init__(self, client: httpx2.AsyncClient, *, ours: bool) -> None:
        self._client, self._ours = client, ours

    async def handle_async_request(self, request: httpcore2.Request) -> httpcore2.Response:
        built = _request(self._client, request)
        return _response(await self._client.send(built, stream=True, follow_redirects=False))

    def is_closed(self) -> bool:
        return not self._ours

    async def aclose(self) -> None:
        if self._ours:
            await self._client.aclose()
