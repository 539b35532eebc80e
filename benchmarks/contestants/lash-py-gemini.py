"""lash-py on the `gemini` wire."""

from functools import partial

import lash_agent

run = partial(lash_agent.run, wire="gemini")
