"""Other loggers' and trainers' interfaces, each a thin layer over a run."""
