"""A logger for Lightning: ``Trainer(logger=WritersLogger("output/run"))``."""

from writers.adapters.lightning import WritersLogger

__all__ = ["WritersLogger"]
