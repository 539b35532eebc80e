"""`HttpModel`: a codec, an endpoint and pooled connections."""

from ._model import HttpModel, model

__all__ = ["HttpModel", "model"]
