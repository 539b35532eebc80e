"""Tools for testing agents, and your own drivers, shells, codecs and stores."""

from ._checked import CheckedMachine
from ._codecs import check_codec
from ._drivers import check_driver, fuzz_driver
from ._explore import Exploration, explore
from ._replay import replay
from ._scripted import ScriptedModel
from ._shells import ShellHost, check_shell
from ._stores import check_store

__all__ = [
    "CheckedMachine",
    "Exploration",
    "ScriptedModel",
    "ShellHost",
    "check_codec",
    "check_driver",
    "check_shell",
    "check_store",
    "explore",
    "fuzz_driver",
    "replay",
]
