"""The yacs config, and the writers that it describes."""

from writers.config.build import build_writers
from writers.config.defaults import add_writers_config, get_cfg
from writers.config.wandb import setup_wandb

__all__ = ["add_writers_config", "build_writers", "get_cfg", "setup_wandb"]
