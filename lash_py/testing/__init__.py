"""Tools for testing agents, and your own drivers, shells, codecs and stores."""

from ._scripted import ScriptedModel
from ._stores import check_store

__all__ = [
    "ScriptedModel",
    "check_store",
]
