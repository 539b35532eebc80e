"""How an item differs from what we would write for it, as JSON that can put it back.

A difference only applies while what we would write there is unchanged. So an edit to a message,
such as a new call id or a dropped part, wins, and the rest of its item still comes back.
"""

import json
from collections import deque
from hashlib import blake2b
from typing import Any

from .._codecs._json import Object

_ABSENT: Any = object()


def differences(ours: Any, theirs: Any) -> Object | None:
    """Return what `restore` needs to turn `ours` into `theirs`, or `None` if they are equal."""
    if ours == theirs:
        return None
    if isinstance(ours, dict) and isinstance(theirs, dict):
        keys = {k: differences(ours.get(k, _ABSENT), theirs.get(k, _ABSENT)) for k in theirs | ours}
        return {"keys": {key: change for key, change in keys.items() if change}}
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        pairs = zip(ours, theirs, strict=True)
        return {"items": [[_mark(a), differences(a, b)] for a, b in pairs]}
    return {"if": _digest(ours)} | ({} if theirs is _ABSENT else {"then": theirs})


def restore(ours: Any, change: Object | None) -> Any:
    """Return `ours` with the differences that still apply."""
    if not change:
        return ours
    if "keys" in change and isinstance(ours, dict):
        changed = {key: restore(ours.get(key, _ABSENT), c) for key, c in change["keys"].items()}
        return {key: value for key, value in (ours | changed).items() if value is not _ABSENT}
    if "items" in change and isinstance(ours, list):
        waiting: dict[str, deque[Object | None]] = {}
        for mark, each in change["items"]:
            waiting.setdefault(mark, deque()).append(each)
        found = (waiting.get(_mark(item)) for item in ours)
        return [restore(i, c.popleft() if c else None) for i, c in zip(ours, found, strict=True)]
    return change.get("then", _ABSENT) if change.get("if") == _digest(ours) else ours


def _mark(item: Any) -> str:
    """Identify an array's item, wherever it has moved and even if a repair gave it a new id."""
    if isinstance(item, dict):
        item = {key: value for key, value in item.items() if key not in ("id", "tool_use_id")}
    return _digest(item)


def _digest(value: Any) -> str:
    if value is _ABSENT:
        return ""
    return blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=8).hexdigest()
