"""lash-py on the `openai-responses` wire."""

from functools import partial

import lash_agent

run = partial(lash_agent.run, wire="openai-responses")
