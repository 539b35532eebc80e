"""Drivers: what the protocol does next."""
