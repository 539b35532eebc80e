"""A web service that streams a run as server-sent events and takes its approval in a later request.

    POST /conversations/ID/messages    {"prompt": "..."}
    POST /conversations/ID/decisions   {"CALL_ID": "approve"}

Between requests nothing is in memory: any process with the same store can take the decision.
A real service must also check that the caller owns the conversation.
"""

import json
import re
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx2
from _server import QuietHandler, listening, say, scripted_provider

from lash_py import (
    Agent,
    CallUpdated,
    Conflict,
    ProtocolError,
    Resume,
    RunEnded,
    SqliteStore,
    TextDelta,
    Withdrawn,
    tool,
)
from lash_transports import HttpModel

MAX_BODY = 1 << 20


@tool(approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


def for_browser(event):
    """Return what a client may see. Whole events hold the history and tools' tracebacks."""
    match event:
        case TextDelta(text):
            return {"type": "text", "text": text}
        case Withdrawn():
            return {"type": "withdrawn"}
        case CallUpdated(call, stage):
            return {"type": stage, "id": call.id, "tool": call.name, "arguments": call.arguments}
        case RunEnded(result):
            return {"type": "end", "outcome": result.outcome}
    return None


def service(agent):
    class Handler(QuietHandler):
        def do_POST(self):
            # A client that hangs up leaves the `with` block, and so cancels its run.
            with suppress(ConnectionError), ExitStack() as stack:
                try:
                    run = stack.enter_context(self.requested_run())
                except Conflict as error:
                    return self.refuse(409, error)
                except LookupError as error:
                    return self.refuse(404, error)
                except (ValueError, TypeError, ProtocolError) as error:
                    return self.refuse(400, error)
                self.begin("text/event-stream")
                for data in filter(None, map(for_browser, run)):
                    self.wfile.write(f"data: {json.dumps(data)}\n\n".encode())
            return None

        def requested_run(self):
            if not 0 < (size := int(self.headers.get("content-length", 0))) <= MAX_BODY:
                raise ValueError(f"send a JSON body of at most {MAX_BODY} bytes")
            body = json.loads(self.rfile.read(size))
            if not (path := re.fullmatch(r"/conversations/(\w+)/(messages|decisions)", self.path)):
                raise LookupError("no such path")
            match path[2], body:
                case "messages", {"prompt": str(prompt)}:
                    return agent.stream_sync(prompt, conversation=path[1], check=False)
                case "decisions", dict():
                    return agent.stream_sync(Resume(path[1], decisions=body), check=False)
            raise ValueError('send {"prompt": TEXT}, or {CALL_ID: DECISION}')

        def refuse(self, status, error):
            self.begin("application/json", status)
            self.wfile.write(json.dumps({"error": str(error)}).encode())

    return Handler


def post(url, body):
    """Play the client: print and return the events of one request."""
    print(f"POST {httpx2.URL(url).path} {json.dumps(body)}")
    events = []
    with httpx2.stream("POST", url, json=body, trust_env=False, timeout=60) as response:
        for line in filter(None, response.raise_for_status().iter_lines()):
            print(f"  {line}")
            events.append(json.loads(line.removeprefix("data: ")))
    return events


def script(messages):
    """What the stand-in for a model says."""
    if messages[-1]["role"] == "tool":
        return say(messages[-1]["content"])
    return say("That needs approval.", calls=[("c1", "refund", {"order": 17})])


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        scripted_provider(script) as url,
        HttpModel("openai-chat", "scripted", base_url=url) as model,
        closing(SqliteStore(Path(folder, "conversations.db"))) as store,
    ):
        with listening(service(Agent(model, [refund], store=store))) as address:
            events = post(f"{address}/conversations/ann/messages", {"prompt": "Refund order 17."})
        decisions = {e["id"]: "approve" for e in events if e["type"] == "awaiting_approval"}
        print("The service restarts.")
        with listening(service(Agent(model, [refund], store=store))) as address:
            post(f"{address}/conversations/ann/decisions", decisions)
