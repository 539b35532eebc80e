"""The tool-calling loop for language models, as a pure state machine with pluggable drivers."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from ._stores._store import Conflict, Store, Stored, StoreError
from ._values._calls import CallRecord, ToolOutput, ToolSpec
from ._values._effects import (
    Abort,
    AskApproval,
    CallModel,
    Consult,
    Done,
    Effect,
    RunResult,
    RunTool,
    Wait,
)
from ._values._events import (
    AlwaysApproved,
    ArgumentsDelta,
    CallUpdated,
    Delta,
    Event,
    PassageEnded,
    ReasoningDelta,
    Retrying,
    RunEnded,
    RunStarted,
    TextDelta,
    ToolProgress,
    TurnEnded,
    TurnStarted,
    UsageUpdated,
    Withdrawn,
)
from ._values._forms import FormatError, from_json, to_json
from ._values._history import History, HistoryError, check_history
from ._values._inputs import (
    Advised,
    Cancel,
    Decided,
    Elapsed,
    Input,
    ModelFailed,
    ModelReplied,
    ModelStreamed,
    Overrides,
    Recover,
    Start,
    Steer,
    ToolReturned,
)
from ._values._messages import (
    Attachment,
    Json,
    Message,
    Opaque,
    Part,
    Reasoning,
    Replay,
    Text,
    ToolCall,
    ToolResult,
)
from ._values._model import ModelInfo, ModelReply, ModelRequest, ResponseFormat, Settings
from ._values._outcomes import Finish, ModelError, RunError, Usage
from ._values._plain import parse_json
from ._values._schema import Schema

if TYPE_CHECKING:
    from ._tools._types import TypeSchema

# Loaded on first use, so that `import lash_py` brings no event loop, HTTP client or database.
_LAZY: dict[str, str] = {
    "TypeSchema": "._tools._types",
}

__all__ = [
    "Abort",
    "Advised",
    "AlwaysApproved",
    "ArgumentsDelta",
    "AskApproval",
    "Attachment",
    "CallModel",
    "CallRecord",
    "CallUpdated",
    "Cancel",
    "Conflict",
    "Consult",
    "Decided",
    "Delta",
    "Done",
    "Effect",
    "Elapsed",
    "Event",
    "Finish",
    "FormatError",
    "History",
    "HistoryError",
    "Input",
    "Json",
    "Message",
    "ModelError",
    "ModelFailed",
    "ModelInfo",
    "ModelReplied",
    "ModelReply",
    "ModelRequest",
    "ModelStreamed",
    "Opaque",
    "Overrides",
    "Part",
    "PassageEnded",
    "Reasoning",
    "ReasoningDelta",
    "Recover",
    "Replay",
    "ResponseFormat",
    "Retrying",
    "RunEnded",
    "RunError",
    "RunResult",
    "RunStarted",
    "RunTool",
    "Schema",
    "Settings",
    "Start",
    "Steer",
    "Store",
    "StoreError",
    "Stored",
    "Text",
    "TextDelta",
    "ToolCall",
    "ToolOutput",
    "ToolProgress",
    "ToolResult",
    "ToolReturned",
    "ToolSpec",
    "TurnEnded",
    "TurnStarted",
    "TypeSchema",
    "Usage",
    "UsageUpdated",
    "Wait",
    "Withdrawn",
    "check_history",
    "from_json",
    "parse_json",
    "to_json",
]

if not TYPE_CHECKING:  # A checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'lash_py' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(_LAZY[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return __all__
