"""Cutting and mending histories."""
