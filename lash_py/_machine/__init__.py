"""The pure machine. Start reading at `_machine.py`."""
