"""Drivers: what the protocol does next."""

from ._fenced import FencedDriver
from ._standard import StandardDriver
from ._structured import StructuredDriver

__all__ = [
    "FencedDriver",
    "StandardDriver",
    "StructuredDriver",
]
