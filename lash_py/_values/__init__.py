"""Immutable values and their JSON forms. Constructors clean content, so every value is sendable."""
