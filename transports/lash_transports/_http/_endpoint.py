"""Where requests go and with which credentials, and keeping those out of every message."""

import binascii
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeAlias

import httpcore2
import httpx2
from attrs import evolve

from .._codecs import HttpRequest
from .._providers import PROVIDERS, Provider

Key: TypeAlias = str | Callable[[], str] | Callable[[], Awaitable[str]]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")
_SECRET_NAME = re.compile(r"auth|key|token|secret|passw|cookie|sig|code", re.IGNORECASE)


def provider_for(wire: str, base_url: str | None) -> Provider:
    """Return the row for a bare wire: that of the provider at this address, if there is one."""
    rows = [row for row in PROVIDERS.values() if row.wire == wire]
    if not rows:
        return Provider(wire)
    if not (base_url or _variable(rows[0].url_variable)):
        return rows[0]
    host = _base_url(rows[0], base_url).netloc
    for row in rows:
        # A loopback port says little of which server listens there.
        if row.needs_key and row.base_url and httpx2.URL(row.base_url).netloc == host:
            return row
    return evolve(rows[0], abilities={})


class Endpoint:
    """A base URL with its headers and key. `str()` gives the URL without credentials."""

    def __init__(
        self,
        row: Provider,
        base_url: str | None,
        api_key: Key | None,
        headers: Mapping[str, str],
        *,
        own_client: bool,
    ) -> None:
        url = _base_url(row, base_url)
        self.url = url.copy_with(username=None, password=None, fragment=None)
        self._headers = {name.lower(): _header(name, value) for name, value in headers.items()}
        self._usual = {"content-type": "application/json"}
        if not own_client:
            host = url.netloc.decode()
            self._usual |= {"host": host, "user-agent": "lash-py", "accept-encoding": "identity"}
        self._last: tuple[object, httpcore2.URL, list[tuple[bytes, bytes]]] | None = None
        self._secrets = secret_values(self._headers) + secret_values(url.params)
        self._basic = {}
        if url.userinfo:
            basic = binascii.b2a_base64(f"{url.username}:{url.password}".encode()).decode().strip()
            self._basic = {"authorization": f"Basic {basic}"}
            self._secrets += [url.password or url.username, basic]

        self._key_header = next(iter(row.keys.values()), "authorization")
        source = "api_key"
        if api_key is None and (source := next(filter(_variable, row.keys), "")):
            api_key, self._key_header = _variable(source), row.keys[source]
        self.key: Key = api_key if callable(api_key) else check_key(api_key or "", source)
        own_host = not row.base_url or httpx2.URL(row.base_url).netloc == url.netloc
        if (
            row.keys
            and row.needs_key
            and own_host
            and not (self.key or self._secrets or own_client)
        ):
            raise ValueError(
                f"no API key for {url.host}: set {' or '.join(row.keys)}, or pass api_key="
            )

    def __str__(self) -> str:
        return str(self.url.copy_with(query=None))

    def post(self, http: HttpRequest, key: str, timeout: object) -> httpcore2.Request:
        """Return the request to send. Its URL and headers are seldom new, so the last are kept."""
        given = (http.path, dict(http.headers), key)
        if (last := self._last) is None or last[0] != given:
            headers = self._usual | {name.lower(): value for name, value in http.headers.items()}
            headers |= self._credentials(key) | self._headers
            raw = [(name.encode(), value.encode()) for name, value in headers.items()]
            last = self._last = given, self._join(http.path), raw
        request = httpcore2.Request(
            b"POST", last[1], content=http.body, extensions={"timeout": timeout}
        )
        request.headers = [*last[2], (b"content-length", b"%d" % len(http.body))]
        return request

    def _join(self, path: str) -> httpcore2.URL:
        """Return the URL for a codec's path, keeping the queries of both."""
        base, _, base_query = self.url.raw_path.decode().partition("?")
        path, _, query = path.partition("?")
        query = "&".join(filter(None, [query, base_query]))
        target = f"{base.rstrip('/')}/{path.lstrip('/')}{'?' if query else ''}{query}"
        url = httpx2.URL(f"{self.url.scheme}://{self.url.netloc.decode()}{target}")
        return httpcore2.URL(
            scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
        )

    def _credentials(self, key: str) -> dict[str, str]:
        """Return the headers that carry `key`, and the URL's user and password."""
        if not key:
            return self._basic
        if key.startswith("Bearer "):
            return {"authorization": key}
        bearer = self._key_header == "authorization"
        return {**self._basic, self._key_header: f"Bearer {key}" if bearer else key}

    def scrub(self, text: str, more: Iterable[str]) -> str:
        """Return `text` without this endpoint's secrets or those in `more`."""
        secrets = {s.split()[-1] for s in (*self._secrets, *more) if s.strip()}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) < 8:  # A stand-in such as "x" must not eat parts of words.
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[redacted]", text)
            else:  # An echo may have been escaped, or cut short, after its first characters.
                pattern = rf"{re.escape(secret)}|{re.escape(secret[:12])}[\w%+./=\\-]*"
                text = re.sub(pattern, "[redacted]", text)
        return text


def secret_values(headers: Mapping[str, str]) -> list[str]:
    """Return the values whose names look like credentials."""
    return [value for name, value in headers.items() if _SECRET_NAME.search(name)]


def check_key(key: object, source: str) -> str:
    """Return the key without the white space around it. No error shows any of it."""
    if not isinstance(key, str):
        raise TypeError(f"{source} must be a string, not {type(key).__name__}")
    if not _HEADER_VALUE.fullmatch(key := key.strip()):
        raise ValueError(
            f"{source} holds a line break or a character outside ASCII, which no header can "
            "carry; check how it was copied"
        )
    return key


def _header(name: str, value: str) -> str:
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError("a name in headers= is not a valid header name")
    return check_key(value, f"the header {name}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip() if name else ""


def _base_url(row: Provider, base_url: str | None) -> httpx2.URL:
    if base_url:
        return _parse(base_url, row, "base_url")
    if address := _variable(row.url_variable) or row.base_url:
        return _parse(address, row, row.url_variable or "the provider's base_url")
    variable = f"set {row.url_variable}, or " if row.url_variable else ""
    raise ValueError(f"this model has no address: {variable}pass base_url=")


def _parse(address: str, row: Provider, source: str) -> httpx2.URL:
    address, url = str(address).strip(), None
    bare = "://" not in address and row.base_url.startswith("http:")  # As in OLLAMA_HOST.
    try:
        url = httpx2.URL(f"http://{address}" if bare else address)
        if bare and not re.search(r":\d+(/|$)", address):
            url = url.copy_with(port=httpx2.URL(row.base_url).port)
    except (httpx2.InvalidURL, ValueError):
        pass  # Its message may quote a password.
    if not (url and url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 65536):
        raise ValueError(f"{source} must be a URL that starts with http:// or https:// and a host")
    return url.copy_with(path=row.path) if row.path and url.path == "/" else url
