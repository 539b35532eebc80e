"""Drivers: what the protocol does next."""

from ._standard import StandardDriver

__all__ = [
    "StandardDriver",
]
