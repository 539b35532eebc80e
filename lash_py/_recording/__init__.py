"""Recordings: their format, the recorder and the reader."""
