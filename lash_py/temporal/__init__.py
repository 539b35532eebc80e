"""Runs on Temporal, for fleets: see docs/temporal.md.

The workflow holds ids and schedules (`_workflow.py`). Activities call models and tools
(`_activities.py`) and step the machine against the agent's store (`_seat.py`). What a client has to
say goes through the store too (`_letters.py`).
"""

try:
    from temporalio import workflow as _temporal
except ImportError as error:
    raise ImportError(
        "lash_py.temporal needs temporalio: pip install temporalio, "
        'or pip install ".[temporal]" in a checkout of lash-py'
    ) from error

from ._workflow import AgentWorkflow

with _temporal.unsafe.imports_passed_through():  # A sandbox imports this file on its way.
    from ._client import RemoteAgent, RemoteRun, Status
    from ._worker import worker

__all__ = ["AgentWorkflow", "RemoteAgent", "RemoteRun", "Status", "worker"]
