"""Other logging styles, each a thin layer over a storage.

`SummaryWriter` and the module `wandb` take the place of their namesakes. The others use the current
storage or, given `log_dir`, open a run of their own there.
"""

from writers.frontends.loader_logger import LoaderLogger
from writers.frontends.mode_writer import ModeWriter
from writers.frontends.scalar_picker import ScalarPicker
from writers.frontends.summary_writer import SummaryWriter

__all__ = ["LoaderLogger", "ModeWriter", "ScalarPicker", "SummaryWriter"]
