"""The IO shells behind `Agent`. They do what effects say; `_session.py` is what they share."""
