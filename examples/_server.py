"""A stand-in for a provider: a script that answers OpenAI chat requests on a loopback port."""

import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def say(text="", *, thinking="", calls=()):
    """Return an assistant message. Each call is `(id, name, arguments)`."""
    message = {"role": "assistant", "reasoning_content": thinking, "content": text}
    message["tool_calls"] = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for id, name, args in calls
    ]
    return {key: value for key, value in message.items() if value}


def _deltas(message):
    for key in ("reasoning_content", "content"):
        yield from ({key: word} for word in re.findall(r"\S+\s*", message.get(key, "")))
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [{"index": index, **call}]}


@contextmanager
def listening(handler):
    """Serve requests in the background, and yield the address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def begin(self, content_type, status=200):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()


@contextmanager
def scripted_provider(script, pace=0.0):
    """Yield a base URL where `script(messages)` answers, streaming a word every `pace` seconds."""

    class Handler(QuietHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            message = script(request["messages"])
            finish = "tool_calls" if "tool_calls" in message else "stop"
            if not request.get("stream"):
                self.begin("application/json")
                self.wfile.write(self.choice(message=message, finish_reason=finish))
                return
            self.begin("text/event-stream")
            try:
                for delta in _deltas(message):
                    self.wfile.write(b"data: %b\n\n" % self.choice(delta=delta))
                    time.sleep(pace)
                last = self.choice(delta={}, finish_reason=finish)
                self.wfile.write(b"data: %b\n\ndata: [DONE]\n\n" % last)
            except ConnectionError:
                pass  # The run was cancelled.

        def choice(self, **fields):
            return json.dumps({"id": "1", "choices": [{"index": 0, **fields}]}).encode()

    with listening(Handler) as address:
        yield f"{address}/v1"
