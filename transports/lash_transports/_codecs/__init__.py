"""The four wires as pure codecs: requests to bytes, and bytes to deltas and replies."""

from importlib import import_module

from ._interface import Codec, Decoder, HttpRequest, Limits, UnsupportedError
from ._quirks import Quirks

__all__ = ["Codec", "Decoder", "HttpRequest", "Limits", "Quirks", "UnsupportedError", "codec"]

_WIRES = {"openai-chat": "._chat"}


def codec(
    wire: str,
    model: str,
    *,
    host: str = "",
    stream: bool = True,
    quirks: Quirks = Quirks(),  # noqa: B008
    limits: Limits = Limits(),  # noqa: B008
) -> Codec:
    """Return the codec for `model` on `wire`. Its `.quirks` has the model's family filled in."""
    made: Codec = import_module(_WIRES[wire], __name__).CODEC(model, host, stream, quirks, limits)
    return made
