"""A visualisation back end for mmengine: ``dict(type="WritersVisBackend")``."""

from writers.adapters.mmengine import WritersVisBackend

__all__ = ["WritersVisBackend"]
