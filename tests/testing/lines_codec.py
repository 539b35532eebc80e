"""A small, correct codec for a made-up wire that answers in JSON Lines."""

import json
from types import SimpleNamespace

from lash_py import (
    ModelError,
    ModelReply,
    Reasoning,
    Replay,
    Text,
    TextDelta,
    ToolCall,
    ToolResult,
    parse_json,
)

ISSUER = "lines"


def as_object(text):
    try:
        value = parse_json(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def block(part):
    if isinstance(part, Text):
        return {"text": part.text}
    if isinstance(part, ToolCall):
        return {"call": part.name, "arguments": as_object(part.arguments)}
    if isinstance(part, ToolResult):
        return {"status": part.status, "result": part.text}
    if isinstance(part, Reasoning) and part.replay and part.replay.issuer == ISSUER:
        return {"thought": part.text, **(part.replay.data if part.replay else {})}
    return None


class Sent(list):
    def add(self, message):
        blocks = [block(part) for part in message.parts]
        self.append({"role": message.role, "blocks": list(filter(None, blocks))})

    def value(self):
        return list(self)


class Lines:
    def encode(self, request):
        tools = {tool.name: [tool.description, tool.parameters] for tool in request.tools}
        messages = request.messages.fold(self, Sent)
        body = {"system": request.system, "tools": tools, "messages": messages}
        return SimpleNamespace(path="/chat", headers={}, body=json.dumps(body).encode())

    def decoder(self, status, headers):
        return Reader(status, headers)


class Reader:
    def __init__(self, status, headers):
        self.status, self.headers = status, headers
        self.parts, self.rest = [], b""
        self.ended = self.failed = False

    def feed(self, chunk):
        *lines, self.rest = (self.rest + chunk).split(b"\n")
        try:
            return [delta for line in lines for delta in self.take(json.loads(line))]
        except Exception:
            self.failed = True
            return []

    def take(self, event):
        if "thought" in event:
            replay = Replay(ISSUER, {"signature": event["signature"]})
            self.parts.append(Reasoning(event["thought"], replay=replay))
        elif "text" in event:
            earlier = self.parts.pop().text if isinstance(self.parts[-1], Text) else ""
            self.parts.append(Text(earlier + event["text"]))
            yield TextDelta(event["text"])
        elif "name" in event:
            self.parts.append(ToolCall(event["id"], event["name"], event["arguments"]))
        self.ended = "end" in event

    def close(self):
        if self.status != 200:
            again = self.status == 429 or self.status >= 500
            wait = float(self.headers.get("retry-after", 0))
            return ModelError("refused", again, status=self.status, retry_after=wait)
        if self.failed or not self.ended:
            return ModelError("cut", True)
        return ModelReply(self.parts)
