"""A server without the SDK, on the 2025 protocol: quick to start, and as untidy as real ones."""

import json
import os
import sys

ANYTHING = {"type": "object"}
PAGES = {
    None: [{"name": "whoami", "inputSchema": ANYTHING}, {"name": "die", "inputSchema": {}}],
    "2": [
        {"name": "misspelt", "inputSchema": {"type": "object", "properties": {"a": {"type": "s"}}}},
        {"name": "scalar", "inputSchema": {"type": "string"}},
        {"inputSchema": ANYTHING},
    ],
    "3": [
        {"name": "reply", "inputSchema": {"required": None}, "outputSchema": {"type": 5}},
        {"name": "whoami", "inputSchema": ANYTHING, "description": "Listed twice."},
    ],
}
NEXT = {None: "2", "2": "3", "3": "2"}


def answer(method, params):
    if method == "initialize":
        info = {"name": "plain", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        return {"result": result | {"serverInfo": info}}
    if method == "tools/list":
        cursor = params.get("cursor")
        return {"result": {"tools": PAGES[cursor], "nextCursor": NEXT[cursor]}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    if params["name"] == "die":
        os._exit(1)
    if params["name"] == "reply":
        return params["arguments"]
    about = {"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)}
    return {"result": {"content": [], "structuredContent": about}}


def respond(line):
    request = json.loads(line)
    if "id" not in request:
        return ""
    body = answer(request["method"], request.get("params") or {})
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}) + "\n"


if __name__ == "__main__":
    print("A banner, where only JSON belongs", flush=True)
    print("\x1b[2Jlistening", file=sys.stderr, flush=True)
    for line in sys.stdin:
        print(respond(line), end="", flush=True)
