"""Tools for testing agents, and your own drivers, shells, codecs and stores."""

from ._scripted import ScriptedModel

__all__ = [
    "ScriptedModel",
]
