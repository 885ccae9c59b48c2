"""Other logging styles, each a thin layer over a storage.

A front end uses the current storage or, given `log_dir`, opens a run of its own there.
"""

from writers.frontends.loader_logger import LoaderLogger
from writers.frontends.mode_writer import ModeWriter
from writers.frontends.scalar_picker import ScalarPicker

__all__ = ["LoaderLogger", "ModeWriter", "ScalarPicker"]
