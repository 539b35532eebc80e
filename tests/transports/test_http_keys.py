"""A key goes to its own host, in a header, and nowhere else."""

import base64
import itertools
import logging
import traceback

import anyio
import httpx2
import pytest

from lash_py import to_json
from lash_transports import HttpModel
from tests.support.http import ask, clean_environment, every_mode, model_at  # noqa: F401
from tests.support.server import Server, body, chat, status

KEY = "sk-test-4f9a27c1d0e8b3"


def sent(server, name="authorization"):
    return [request.headers.get(name) for request in server.requests]


def test_where_the_key_comes_from(monkeypatch):
    with Server(lambda _: "Hi") as server:
        ask(model_at(server))
        monkeypatch.setenv("OPENAI_API_KEY", "from-variable\n")
        for options in ({}, {"api_key": "given"}, {"api_key": ""}):
            ask(model_at(server, **options))
        ask(model_at(server, headers={"Authorization": "Token mine"}))
    assert sent(server) == [None, "Bearer from-variable", "Bearer given", None, "Token mine"]


@every_mode
@pytest.mark.parametrize("kind", ["sync", "async", "returns an awaitable"])
def test_a_key_function_is_asked_on_every_request(mode, kind):
    numbers = itertools.count()

    def plain():
        return f"key-{next(numbers)}"

    async def later():
        await anyio.lowlevel.checkpoint()
        return plain()

    function = {"sync": plain, "async": later}.get(kind, lambda: later())
    with Server(lambda _: "Hi") as server:
        ask(model_at(server, api_key=function), mode, times=2)
    assert sent(server) == ["Bearer key-0", "Bearer key-1"]


@every_mode
@pytest.mark.parametrize(
    ("result", "says", "retryable"),
    [
        (KeyError("vault"), "KeyError: 'vault'", False),
        (ConnectionError("vault is down"), "vault is down", True),
        (None, "must be a string", False),
        (f"{KEY}\nmore", "line break", False),
    ],
)
def test_a_key_function_that_fails(mode, result, says, retryable):
    def function():
        if isinstance(result, Exception):
            raise result
        return result

    with Server([]) as server:
        [error] = ask(model_at(server, api_key=function), mode)
    assert (error.kind, error.retryable) == ("auth", retryable)
    assert says in error.message
    assert KEY not in error.message


@pytest.mark.parametrize("key", [f"{KEY}\r\nx: y", f"{KEY}\N{HORIZONTAL ELLIPSIS}", f"{KEY}\0"])
def test_an_unsendable_key_is_refused_without_being_shown(key):
    with pytest.raises(ValueError, match="api_key") as caught:
        HttpModel("openai-chat", "m", api_key=key)
    assert KEY not in "".join(traceback.format_exception(caught.value))


@every_mode
@pytest.mark.parametrize(
    "options",
    [{"api_key": KEY}, {"api_key": lambda: KEY}, {"headers": {"X-Gateway-Token": f"Bearer {KEY}"}}],
)
@pytest.mark.parametrize(
    "response",
    [
        status(401, f"Incorrect key: {KEY}."),
        status(401, f"Incorrect key: {KEY[:-4]}..."),
        body(f"<p>Incorrect key: {KEY}</p>", 502),
        chat("Hello").fail(1, f"Incorrect key: {KEY}"),
    ],
)
def test_an_echoed_key_is_scrubbed(mode, options, response, caplog):
    caplog.set_level(logging.DEBUG)
    with Server([response]) as server:
        model = model_at(server, **options)
        error = ask(model, mode)[-1]
    assert "Incorrect key: [redacted]" in error.message
    assert KEY[:14] not in f"{to_json(error)} {model!r} {vars(model)} {caplog.text}"


def test_a_stand_in_key_does_not_mangle_messages():
    with Server([status(400, "max_tokens exceeds the context")]) as server:
        assert "max_tokens exceeds the context" in ask(model_at(server, api_key="x"))[-1].message


def test_credentials_in_the_base_url():
    answers = [status(401, "No: hunter2hunter2, 7f3e9a1b55"), chat("Hello").reset(1)]
    with Server(answers) as server:
        url = server.url.replace("//", "//ann:hunter2hunter2@") + "?key=7f3e9a1b55"
        model = HttpModel("openai-chat", "m", base_url=url)
        shown = f"{model!r} {ask(model, times=2)} {model.codec.issuer}"
    assert sent(server)[0] == "Basic " + base64.b64encode(b"ann:hunter2hunter2").decode()
    assert server.requests[0].path == "/v1/chat/completions?key=7f3e9a1b55"
    assert "hunter2" not in shown
    assert "7f3e9a1b55" not in shown


def test_a_bad_base_url_is_not_quoted():
    url = f"https://ann:{KEY}/x@127.0.0.1/v1"
    with pytest.raises(ValueError, match="base_url") as caught:
        HttpModel("openai-chat", "m", base_url=url)
    assert KEY not in "".join(traceback.format_exception(caught.value))


@every_mode
@pytest.mark.parametrize("own", [False, True])
def test_a_redirect_is_not_followed(mode, own):
    options = {"follow_redirects": True, "limits": httpx2.Limits(max_keepalive_connections=0)}
    clients = httpx2.Client(**options), httpx2.AsyncClient(**options)
    with Server([]) as other:
        moved = body("", 307, {"location": f"{other.url}/chat/completions?token=abc"})
        with Server([moved]) as server:
            [error] = ask(model_at(server, api_key=KEY, client=clients if own else None), mode)
            server.wait_open(0)
    assert (other.accepted, error.status, error.retryable) == (0, 307, False)
    assert f"{other.url}/chat/completions'" in error.message
