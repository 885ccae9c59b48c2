"""A config whose folder is a URL, for a trainer that takes only paths."""

from typing import Any

from writers.bucket.opening import local_file, restore
from writers.config.forms import look_up
from writers.config.settings import Settings
from writers.config.wandb import home_of
from writers.urls import as_url

_DETECTRON2S = ("detectron2://", "catalog://", "http://", "https://")  # which it fetches itself


def localise(cfg: Any, resuming: bool) -> None:
    """Put the working folder in the place of its URL, with the run's files if `resuming`."""
    settings = Settings(cfg)
    if resuming and (folder := home_of(settings)):
        restore(folder, settings.mirror, is_needed=True)
    is_lazy = look_up(settings.source, "OUTPUT_DIR") is None
    section, key = (getattr(cfg, "train", {}), "output_dir") if is_lazy else (cfg, "OUTPUT_DIR")
    if as_url(section.get(key)):
        section[key] = settings.folder()  # as an item, which a frozen config takes too


def localise_weights(section: Any, key: str) -> None:
    if (url := as_url(section.get(key))) and not url.startswith(_DETECTRON2S):
        section[key] = local_file(url)
