"""The official SDKs as peers: their request types, and their clients over loopback."""

import json
import sys
import threading
from collections.abc import Iterable, Sequence
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

import anthropic
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from google import genai
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import get_type_hints, is_typeddict

from lash_py import ModelRequest, ResponseFormat, Settings, ToolSpec, check_history
from lash_transports import codec
from tests.transports import streams
from tests.transports.histories import NAMES, histories
from tests.transports.wires import MODELS, WIRES, after, check_rules, read, sse

REQUEST_TYPES = {
    "openai-chat": CompletionCreateParamsStreaming,
    "openai-responses": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}
hints = cache(lambda kind: get_type_hints(kind, include_extras=True))


def fits(value, kind):
    """Whether `value` is a `kind`, with no undeclared key. Pydantic would skip `Iterable`s."""
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        return fits(value, args[0])
    if origin in (Union, UnionType):
        return any(fits(value, arg) for arg in args)
    if origin is Literal:
        return value in args
    if is_typeddict(kind):
        fields = hints(kind)
        required = {name for name, hint in fields.items() if get_origin(hint) is Required}
        if not isinstance(value, dict) or not required <= value.keys() <= fields.keys():
            return False
        return all(fits(item, fields[name]) for name, item in value.items())
    if origin in (list, Iterable, Sequence) or getattr(origin, "__name__", "") == "SequenceNotStr":
        return isinstance(value, list) and all(fits(item, args[0]) for item in value)
    return kind is Any or isinstance(value, (int, float) if kind is float else origin or kind)


def test_the_type_check_can_fail():
    good = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    assert fits(good, CompletionCreateParamsStreaming)
    for message in {"role": "user"}, {"role": "user", "content": 1}, good["messages"][0] | {"x": 1}:
        assert not fits(good | {"messages": [message]}, CompletionCreateParamsStreaming)


@settings(
    derandomize=True,
    max_examples=80,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    histories(),
    st.sampled_from(["", " ", "Be brief."]),
    st.lists(NAMES, max_size=2, unique=True),
    st.builds(
        Settings,
        max_tokens=st.none() | st.just(4096),
        tool_choice=st.sampled_from([None, "auto", "none"]),
        parallel_calls=st.sampled_from([None, True]),
        reasoning=st.sampled_from([None, "none", "low"]),
        response_format=st.none() | st.just(ResponseFormat({"type": "object"})),
        hosted_tools=st.sampled_from([(), ("web_search",)]),
    ),
)
def test_any_history_fits_each_sdks_types_and_each_wires_rules(history, system, names, chosen):
    check_history(history)
    request = ModelRequest("", system, history, [ToolSpec(name) for name in names], chosen)
    for wire in WIRES:
        own = codec(wire, MODELS[wire])
        sent = json.loads(own.encode(request).body)
        check_rules(wire, sent)
        if wire == "gemini":
            genai.types._GenerateContentParameters.model_validate(own.encode_json(request))
            continue
        for message in sent["messages"] if wire == "openai-chat" else ():
            message.pop("reasoning_details", None)  # OpenRouter's, and sent only to it.
        assert fits(sent, REQUEST_TYPES[wire]), wire


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers["content-length"])
        self.server.seen = self.path, self.headers, json.loads(self.rfile.read(length))
        kind, data = self.server.answer
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def ask(server, own, request):
    """Send `request` with the wire's official client, and return its response or its events."""
    url, arguments = f"http://127.0.0.1:{server.server_port}", own.encode_json(request)
    if own.name == "gemini":
        with genai.Client(
            api_key="k", vertexai=False, http_options={"base_url": url, "api_version": "v1beta"}
        ) as client:
            if own.stream:
                return list(client.models.generate_content_stream(**arguments))
            return client.models.generate_content(**arguments)
    kind = anthropic.Anthropic if own.name == "anthropic" else openai.OpenAI
    with kind(api_key="k", base_url=url, max_retries=0) as client:
        if own.name == "anthropic":
            response = client.messages.create(**arguments)
        elif own.name == "openai-chat":
            response = client.chat.completions.create(**arguments)
        else:
            response = client.responses.create(**arguments)
        return list(response) if own.stream else response


def request_for(wire):
    _, reply = read(codec(wire, MODELS[wire]), sse(*streams.turn(wire)))
    chosen = Settings(temperature=0.5, max_tokens=50, tool_choice="find", extra={"novelty": 1})
    return ModelRequest("", "Be brief.", after(reply), [ToolSpec("find")], chosen)


def check_sent(server, own, request):
    path, headers, sent = server.seen
    http = own.encode(request)
    assert path == http.path
    assert all(headers[name] == value for name, value in http.headers.items())
    if own.name == "gemini":  # Its SDK respells signatures, and two fields.
        text = json.dumps(sent).replace("-_8A", "+/8A")
        sent = json.loads(text.replace("parameters_json_schema", "parametersJsonSchema"))
        sent["systemInstruction"].pop("role", None)
    assert sent == json.loads(http.body)


@pytest.mark.parametrize("wire", WIRES)
def test_a_stream_through_the_sdk_is_the_same_exchange(server, wire):
    own, request = codec(wire, MODELS[wire]), request_for(wire)
    named = [
        f"{json.dumps(e)}\nevent: {e['type']}" if "type" in e else e for e in streams.turn(wire)
    ]
    server.answer = "text/event-stream", sse(*named)
    events = ask(server, own, request)
    check_sent(server, own, request)
    for given_events in events, [event.model_dump() for event in events]:
        decoder = own.decoder(200, {})
        deltas = [delta for event in given_events for delta in decoder.feed_event(event)]
        assert (deltas, decoder.close()) == read(own, server.answer[1])


def whole_response(wire, arguments):
    if wire == "openai-chat":
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
        message = {"role": "assistant", "content": "Hi", "tool_calls": [call]}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}
    if wire == "openai-responses":
        call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": arguments}
        return {"status": "completed", "output": [streams.message("Hi"), call]}
    if wire == "anthropic":
        call = {"type": "tool_use", "id": "c", "name": "f", "input": arguments}
        return {"content": [{"type": "text", "text": "Hi"}, call], "stop_reason": "tool_use"}
    call = {"functionCall": {"id": "c", "name": "f", "args": arguments}, "thoughtSignature": "+/8A"}
    return streams.candidate({"text": "Hi"}, call, finishReason="STOP")


@pytest.mark.parametrize("wire", WIRES)
def test_objects_and_dicts_and_both_forms_of_arguments_read_alike(server, wire):
    own, request = codec(wire, MODELS[wire], stream=False), request_for(wire)
    forms = [whole_response(wire, each) for each in ('{"my_key":null}', {"my_key": None})]
    data = json.dumps(forms[wire in ("anthropic", "gemini")]).encode()
    server.answer = "application/json", data
    response = ask(server, own, request)
    check_sent(server, own, request)
    _, reply = read(own, data, headers={})
    assert (reply.text, reply.calls[0].arguments) == ("Hi", '{"my_key":null}')
    plain = json.loads(json.dumps(forms[0]), object_hook=lambda fields: SimpleNamespace(**fields))
    for form in response, response.model_dump(), plain, *forms:
        assert own.decode_json(form) == reply


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("nonsense", [None, 1, "text", {}, [], object(), sys])
def test_decode_json_never_raises(wire, nonsense):
    assert codec(wire, "m").decode_json(nonsense).kind in ("bad_response", "limit")
