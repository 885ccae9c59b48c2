"""A tracker for Accelerate: ``Accelerator(log_with=WritersTracker("output/run"))``."""

from writers.adapters.accelerate import WritersTracker

__all__ = ["WritersTracker"]
