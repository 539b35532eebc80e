"""lash-py on the `anthropic` wire."""

from functools import partial

import lash_agent

run = partial(lash_agent.run, wire="anthropic")
