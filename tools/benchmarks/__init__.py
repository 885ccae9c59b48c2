"""The measurements of ``tools/benchmark.py``. Each takes an empty folder, and runs alone."""
