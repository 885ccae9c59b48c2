"""A callback for Hugging Face's `Trainer`: ``Trainer(..., callbacks=[WritersCallback()])``."""

from writers.adapters.transformers import WritersCallback

__all__ = ["WritersCallback"]
