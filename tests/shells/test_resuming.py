"""What is said at a resumption is never lost or put to another use."""

import pytest

from lash_py import Advice, Agent, ProtocolError, ToolCall, ToolSpec, tool
from lash_py.testing import ScriptedModel


class Bank:
    @tool(approval=True)
    def pay(self):
        return "paid"


def calls(name):
    return ScriptedModel([[ToolCall("a", name), ToolCall("b", name)], "Done."])


def test_a_rejection_holds_beside_an_approve_always():
    agent = Agent(calls("pay"), [Bank().pay])
    decisions = {"a": "approve_always", "b": "reject"}
    result = agent.resume_sync(agent.run_sync("Go.").snapshot, decisions=decisions)
    assert [record.status for record in result.calls] == ["success", "denied"]


def test_a_result_for_a_call_that_has_not_started_is_refused():
    agent = Agent(calls("ask"), [ToolSpec("ask")], max_concurrency=1)
    snapshot = agent.run_sync("Go.").snapshot
    with pytest.raises(ProtocolError, match="'b' waits for its turn"):
        agent.resume_sync(snapshot, results={"a": 1, "b": 2})
    snapshot = agent.resume_sync(snapshot, results={"a": 1}).snapshot
    result = agent.resume_sync(snapshot, results={"a": "late", "b": 2})
    assert [record.output.value for record in result.calls] == [1, 2]


def test_advice_can_offer_an_agents_tool_but_not_put_another_function_under_its_name():
    bank = Bank()

    def run(advised):
        def advise(kind, ctx):
            return Advice(tools=[advised.pay])

        return Agent(calls("pay"), [bank.pay], advise=advise, approve=lambda *_: True).run_sync(
            "Go."
        )

    assert run(bank).outcome == "answered"
    with pytest.raises(ValueError, match="another function for the agent's tool 'pay'"):
        run(Bank())
