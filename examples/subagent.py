"""An agent as another's tool: the parent approves its calls and pays for its tokens."""

from lash_py import Agent, ModelReply, ToolCall, Usage, tool
from lash_py.testing import ScriptedModel


@tool(approval=True)
def search(query: str) -> str:
    """Search the paid archive."""
    return "The bridge opened in 1932."


def approve(call, ctx):
    print(f"approving {call.name} for the {ctx.agent}")
    return "approve"


def scripted(*parts):
    return ScriptedModel([ModelReply([part], usage=Usage(100, 10)) for part in parts])


researcher = Agent(
    scripted(ToolCall("1", "search", {"query": "bridge"}), "It opened in 1932."),
    tools=[search],
    name="researcher",
)
writer = Agent(
    scripted(ToolCall("1", "researcher", {"prompt": "When did the bridge open?"}), "Built 1932."),
    tools=[researcher.as_tool("Looks up facts.")],
    approve=approve,
)
result = writer.run_sync("Write about the bridge.")
print(result.text, result.usage.total_tokens, "tokens in all")
