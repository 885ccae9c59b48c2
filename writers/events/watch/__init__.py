"""`EventStorage.watch`: the norms of a model's layers."""

from writers.events.watch.model import ModelWatch

__all__ = ["ModelWatch"]
