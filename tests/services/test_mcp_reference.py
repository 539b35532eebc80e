"""MCP's published reference server for time, with a scripted model and with a real one."""

import json
import os
from pathlib import Path

import pytest

from lash_drivers import StandardDriver
from lash_py import Agent, Settings, ToolCall
from lash_py.testing import ScriptedModel
from lash_transports import HttpModel, McpServer

pytestmark = pytest.mark.service


@pytest.fixture(scope="module")
def server():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    command = cache / "lash-py/mcp/bin/mcp-server-time"
    if not command.exists():
        pytest.fail("mcp-server-time is missing: run scripts/install-services", pytrace=False)
    with McpServer.stdio(command, "--local-timezone", "UTC") as server:
        yield server


def test_its_tools_answer_and_fail(server):
    assert [tool.spec.name for tool in server.list_tools()] == ["convert_time", "get_current_time"]
    arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    calls = [
        ToolCall("a", "convert_time", arguments),
        ToolCall("b", "get_current_time", {"timezone": "Mars/Olympus"}),
    ]
    good, bad = Agent(ScriptedModel([calls, "Done."]), [server]).run_sync("Go").calls
    assert (good.status, bad.status) == ("success", "failure")
    assert "T21:00:00+09:00" in json.dumps(good.output.value)
    assert "Mars/Olympus" in bad.output.value


def test_the_local_model_calls_it(server, llama):
    agent = Agent(
        HttpModel("openai-chat", "local", base_url=f"{llama}/v1", api_key=""),
        [tool for tool in server.list_tools() if tool.spec.name == "get_current_time"],
        driver=StandardDriver(batch=False),
        settings=Settings(temperature=0, max_tokens=150),
        max_turns=4,
    )
    result = agent.run_sync("What is the current time in the timezone Asia/Tokyo?")
    record = result.calls[0]
    assert (record.call.name, record.status) == ("get_current_time", "success")
    assert "+09:00" in json.dumps(record.output.value)
    assert result.outcome == "answered"
