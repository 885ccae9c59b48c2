"""Python runs this at its start, since `writers run` has put this folder on PYTHONPATH."""

import contextlib
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [each for each in sys.path if each != here]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):  # the one that this stands in front of
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, ours)
    if "WRITERS_LAUNCH" in os.environ:
        with contextlib.suppress(ImportError):  # the command may use other Pythons too
            importlib.import_module("writers.launch.inside").start()


_start()
