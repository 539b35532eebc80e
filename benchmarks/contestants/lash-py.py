"""lash-py: `Agent.stream` on `openai-chat` and asyncio."""

from lash_agent import PACKAGES, run

__all__ = ["PACKAGES", "run"]
