"""The tool-calling loop for language models, as a pure state machine with pluggable drivers."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from ._machine._config import Config
from ._machine._driver import (
    AppendEvents,
    Checkpoint,
    Context,
    Driver,
    DriverAction,
    Emit,
    Remember,
    StartModel,
    StartTools,
)
from ._machine._machine import Machine, ProtocolError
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
    from ._history._repair import Repair, repair
    from ._history._window import estimate_tokens, safe_cuts, window
    from ._stores._postgres import PostgresStore
    from ._stores._sqlite import SqliteStore
    from ._tools._types import TypeSchema

# Loaded on first use, so that `import lash_py` brings no event loop, HTTP client or database.
_LAZY: dict[str, str] = {
    "repair": "._history._repair",
    "Repair": "._history._repair",
    "safe_cuts": "._history._window",
    "window": "._history._window",
    "estimate_tokens": "._history._window",
    "PostgresStore": "._stores._postgres",
    "SqliteStore": "._stores._sqlite",
    "TypeSchema": "._tools._types",
}

__all__ = [
    "Abort",
    "Advised",
    "AlwaysApproved",
    "AppendEvents",
    "ArgumentsDelta",
    "AskApproval",
    "Attachment",
    "CallModel",
    "CallRecord",
    "CallUpdated",
    "Cancel",
    "Checkpoint",
    "Config",
    "Conflict",
    "Consult",
    "Context",
    "Decided",
    "Delta",
    "Done",
    "Driver",
    "DriverAction",
    "Effect",
    "Elapsed",
    "Emit",
    "Event",
    "Finish",
    "FormatError",
    "History",
    "HistoryError",
    "Input",
    "Json",
    "Machine",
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
    "PostgresStore",
    "ProtocolError",
    "Reasoning",
    "ReasoningDelta",
    "Recover",
    "Remember",
    "Repair",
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
    "SqliteStore",
    "Start",
    "StartModel",
    "StartTools",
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
    "estimate_tokens",
    "from_json",
    "parse_json",
    "repair",
    "safe_cuts",
    "to_json",
    "window",
]

if not TYPE_CHECKING:  # A checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'lash_py' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(_LAZY[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return __all__
