"""Tools for testing agents, and your own drivers, shells, codecs and stores."""

from ._checked import CheckedMachine
from ._drivers import check_driver, fuzz_driver
from ._explore import Exploration, explore
from ._scripted import ScriptedModel
from ._stores import check_store

__all__ = [
    "CheckedMachine",
    "Exploration",
    "ScriptedModel",
    "check_driver",
    "check_store",
    "explore",
    "fuzz_driver",
]
