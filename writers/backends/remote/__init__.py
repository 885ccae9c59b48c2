"""Files at an fsspec URL. Object stores can't append, so a local copy is written and uploaded."""

from writers.backends.remote.store import Store
from writers.backends.remote.uploading import Uploading

__all__ = ["Store", "Uploading"]
