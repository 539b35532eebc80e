"""A scripted model behind real loopback sockets, with every wire fault on demand.

    with Server([chat(ToolCall("c1", "add", '{"a": 1}')).reset(2), status(429), "Two."]) as server:
        model = HttpModel("openai-chat", "m", base_url=server.url)
        ...
        server.requests[0].json["messages"]
        server.wait_open(0)

A script is a list of answers or a function from a `Request` to one. An answer is a `Response`,
or whatever `chat` takes: a string, a part, a list of those, or a `ModelReply`.
"""

import json
import selectors
import socket
import struct
import threading
from contextlib import suppress
from functools import cached_property

from attrs import define, evolve, field, frozen

from lash_py import ModelReply, Reasoning, Text, ToolCall, Usage

PATIENCE = 30  # Seconds before a wait fails the test instead of hanging it.
DROP = "drop"  # A step: close the connection without ending the body.
RESET = "reset"  # A step: the same, with a TCP reset.
HEAD = "head"  # A step: the status line and headers, which otherwise go first.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Stall:
    """A step that holds the response until `release()`, or until the client hangs up."""

    def __init__(self):
        self._changed = threading.Condition()
        self._wakers = set()
        self._arrivals = 0
        self._released = False

    def wait_reached(self, count=1):
        """Block until `count` responses have come this far."""
        with self._changed:
            reached = self._changed.wait_for(lambda: self._arrivals >= count, PATIENCE)
        assert reached, f"{self._arrivals} of {count} responses reached the stall"

    def release(self):
        with self._changed:
            self._released = True
            for waker in self._wakers:
                waker.send(b"!")

    def _hold(self, connection):
        """Return whether the client is still there."""
        waker, woken = socket.socketpair()
        with waker, woken, _Selector() as selector:
            with self._changed:
                self._arrivals += 1
                self._changed.notify_all()
                if self._released:
                    return True
                self._wakers.add(waker)
            selector.register(connection, selectors.EVENT_READ)
            selector.register(woken, selectors.EVENT_READ)
            ready = [key.fileobj for key, _ in selector.select()]
            with self._changed:
                self._wakers.remove(waker)
            return connection not in ready


@frozen
class Response:
    """Steps to play: bytes (one HTTP chunk each), a `Stall`, `HEAD`, `DROP` or `RESET`.

    In the methods, `after` counts steps as a slice would; `None` is before the headers.
    """

    steps: tuple = field(converter=tuple)
    status: int = 200
    headers: dict = field(factory=lambda: {"content-type": "text/event-stream"})

    def cut(self, after):
        """End the body early but cleanly."""
        return evolve(self, steps=self.steps[:after])

    def drop(self, after=None):
        """Close the connection in the middle of the body."""
        return self._insert(after, DROP)

    def reset(self, after=None):
        """Reset the connection."""
        return self._insert(after, RESET)

    def stall(self, after=None, until=None):
        """Go silent until the `Stall` given is released; by default, for good."""
        return self._insert(after, until or Stall())

    def fail(self, after, message="Overloaded", **fields):
        """End a 200 stream with an error event."""
        error = {"message": message, "type": "server_error", **fields}
        return evolve(self, steps=(*self.steps[:after], event({"error": error})))

    def _insert(self, after, step):
        if after is None:
            return evolve(self, steps=(step, HEAD, *self.steps))
        return evolve(self, steps=(*self.steps[:after], step, *self.steps[after:]))


def event(data):
    """One server-sent event."""
    return f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()


def body(content, status=200, headers=None):
    """Any body: bytes and text as they are, all else as JSON."""
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    return Response([content], status, {"content-type": "application/json", **(headers or {})})


def status(code, /, message="Something went wrong", headers=None, **fields):
    """An error in OpenAI's shape, as in `status(429, headers={"retry-after": "2"})`."""
    return body({"error": {"message": message, **fields}}, code, headers)


def chat(*parts, finish=None, usage=None, size=8):
    """An openai-chat stream of strings, `Text`, `Reasoning` and `ToolCall`, or of a `ModelReply`.

    Text and arguments come `size` characters a step, and a call's id and name in a step before
    those. The last three steps are the finish reason, the usage and `[DONE]`.
    """
    if len(parts) == 1 and isinstance(reply := parts[0], ModelReply):
        parts, usage = reply.parts, usage or reply.usage
        finish = finish or {"length": "length", "blocked": "content_filter"}.get(reply.stop)
    deltas, calls = [], 0

    def pieces(text):
        return [text[start : start + size] for start in range(0, len(text), size)]

    for part in ModelReply(parts).parts:
        match part:
            case Text(text):
                deltas += [{"content": piece} for piece in pieces(text)]
            case Reasoning(text):
                deltas += [{"reasoning_content": piece} for piece in pieces(text)]
            case ToolCall(id, name, arguments):
                first = {"id": id, "type": "function", "function": {"name": name, "arguments": ""}}
                rest = [{"function": {"arguments": piece}} for piece in pieces(arguments)]
                deltas += [{"tool_calls": [{"index": calls, **call}]} for call in (first, *rest)]
                calls += 1
            case _:
                raise TypeError(f"a chat stream cannot carry {part!r}")

    def chunk(*choices, **fields):
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        return event({**head, "choices": choices, **fields})

    usage = usage or Usage(10, 5)
    tokens = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    finish = finish or ("tool_calls" if calls else "stop")
    return Response(
        [
            *(chunk({"index": 0, "delta": delta, "finish_reason": None}) for delta in deltas),
            chunk({"index": 0, "delta": {}, "finish_reason": finish}),
            chunk(usage={**tokens, "total_tokens": usage.total_tokens}),
            event("[DONE]"),
        ]
    )


@define
class Request:
    """What the client sent. Header names are in lower case; `connection` counts from 0."""

    method: str
    path: str
    headers: dict
    body: bytes
    connection: int

    @cached_property
    def json(self):
        return json.loads(self.body)


class Server:
    """Plays a script with a thread for each connection, so a script function may block.

    Leaving the `with` block raises whatever the script raised, or that it ran out.

    Attributes:
        url: A base URL, ending in `/v1`. `origin` is the same without a path.
        requests: Every request so far, unless `record=False`.
        accepted: How many connections there have been. `open` is how many there are.
    """

    def __init__(self, script, *, record=True, tls=None):
        self._script = script if callable(script) else iter(script)
        self._record, self._tls = record, tls
        self._changed = threading.Condition()
        self._connections = set()
        self._errors = []
        self._closing = False
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.port = self._listener.getsockname()[1]
        self.origin = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/v1"
        self.requests = []
        self.accepted = 0
        _allow_many_files()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    @property
    def open(self):
        return len(self._connections)

    def wait_open(self, count):
        """Block until exactly `count` connections are open."""
        with self._changed:
            reached = self._changed.wait_for(lambda: self.open == count, PATIENCE)
        assert reached, f"{self.open} connections are open, not {count}"

    def wait_requests(self, count):
        """Block until at least `count` requests have come."""
        with self._changed:
            reached = self._changed.wait_for(lambda: len(self.requests) >= count, PATIENCE)
        assert reached, f"{len(self.requests)} requests came, not {count}"

    def hang_up(self):
        """Close every open connection, as a server does with idle ones."""
        with self._changed:
            for connection in self._connections:
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
        self.wait_open(0)

    def close(self):
        if not self._closing:
            self._closing = True
            with suppress(OSError):
                socket.create_connection(("127.0.0.1", self.port)).close()  # Wakes the acceptor.
            self._acceptor.join()
            self._listener.close()
            self.hang_up()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        if self._errors:
            raise self._errors[0]

    def _accept(self):
        while True:
            connection, _ = self._listener.accept()
            if self._closing:
                return connection.close()
            with suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls:
                    connection = self._tls.wrap_socket(
                        connection, server_side=True, do_handshake_on_connect=False
                    )
            with self._changed:
                number, self.accepted = self.accepted, self.accepted + 1
                self._connections.add(connection)
                self._changed.notify_all()
            threading.Thread(target=self._serve, args=(connection, number), daemon=True).start()

    def _serve(self, connection, number):
        try:
            with suppress(OSError), connection.makefile("rb") as reader:
                while request := _read(reader, number):
                    if not _play(connection, self._answer(request)):
                        break
        finally:
            with self._changed:
                connection.close()
                self._connections.remove(connection)
                self._changed.notify_all()

    def _answer(self, request):
        try:
            with self._changed:
                if self._record:
                    self.requests.append(request)
                    self._changed.notify_all()
                answer = None if callable(self._script) else next(self._script, None)
            if callable(self._script):
                answer = self._script(request)
            assert answer is not None, f"the script has no answer to {request.body[-300:]}"
            if isinstance(answer, Response):
                return answer
            return chat(*answer) if isinstance(answer, list | tuple) else chat(answer)
        except Exception as error:
            self._errors.append(error)
            return status(400, f"the test's script failed: {error!r}")


def _read(reader, number):
    if not (start := reader.readline()).endswith(b"\n"):
        return None
    method, path, _ = start.decode().split()
    headers = {}
    while line := reader.readline().decode("latin-1").strip():
        name, _, value = line.partition(":")
        name, value = name.lower(), value.strip()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    length = int(headers.get("content-length", -1))
    content = reader.read(max(length, 0))
    whole = len(content) == length or method != "POST"
    return Request(method, path, headers, content, number) if whole else None


def _play(connection, response):
    """Send the response, and return whether the connection can take another request."""
    ready = []  # Sent in one piece, so that a whole reply costs one system call.
    for step in response.steps if HEAD in response.steps else (HEAD, *response.steps):
        if isinstance(step, bytes):
            ready.append(b"%x\r\n%b\r\n" % (len(step), step) if step else b"")
        elif step is HEAD:
            fields = {"transfer-encoding": "chunked", **response.headers}
            lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
            ready.append(f"HTTP/1.1 {response.status} Scripted\r\n{lines}\r\n".encode())
        else:
            connection.sendall(b"".join(ready))
            ready.clear()
            if step is RESET:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if not (isinstance(step, Stall) and step._hold(connection)):
                return False
    connection.sendall(b"".join(ready) + b"0\r\n\r\n")
    return True


def _allow_many_files():
    """Both ends of 1,000 connections are in this process, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 8192 if hard == resource.RLIM_INFINITY else min(8192, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
