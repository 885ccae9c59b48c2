"""Other logging styles, each a thin layer over a storage.

`SummaryWriter` and the module `wandb` take the place of their namesakes. The others use the current
storage or, given `log_dir`, open a run of their own there.
"""

from typing import TYPE_CHECKING, Any

from writers.adapters.loader_logger import LoaderLogger
from writers.adapters.mode_writer import ModeWriter
from writers.adapters.scalar_picker import ScalarPicker

if TYPE_CHECKING:
    from writers.adapters.summary_writer import SummaryWriter

__all__ = ["LoaderLogger", "ModeWriter", "ScalarPicker", "SummaryWriter"]


def __getattr__(name: str) -> Any:
    """That one imports torch, which a script for `wandb` may do without."""
    if name != "SummaryWriter":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from writers.adapters.summary_writer import SummaryWriter

    return SummaryWriter
