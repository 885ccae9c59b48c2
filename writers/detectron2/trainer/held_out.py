"""The held-out data that monitors use, found in a yacs config or in a LazyConfig."""

import copy
from collections.abc import Iterable
from typing import Any

from detectron2.config import CfgNode, instantiate
from detectron2.data import build_detection_test_loader, build_detection_train_loader

from writers.checks import ConfigError
from writers.config.forms import look_up
from writers.config.settings import Settings


class HeldOut:
    """Raises if the config names no such data set. Its loaders have no worker processes."""

    def __init__(self, trainer: Any, cfg: Any, settings: Settings) -> None:
        self._trainer, self._cfg = trainer, cfg
        self._is_lazy = not isinstance(cfg, CfgNode) and "dataloader" in settings.source
        path = ("dataloader", "test", "dataset", "names") if self._is_lazy else ("DATASETS", "TEST")
        self._is_chosen = bool(settings.monitors.DATASET)
        names = settings.monitors.DATASET or look_up(settings.source, *path)
        if not names:
            raise ConfigError(
                f"The monitors need held-out data, and {'.'.join(path)} is empty. Set "
                "WRITERS.MONITORS.DATASET to the name of a registered data set"
            )
        self.names: list[str] = [names] if isinstance(names, str) else list(names)
        needed = ["train"] * bool(settings.monitors.VAL_LOSS_PERIOD)
        needed += ["test"] * bool(settings.monitors.PREDICTION_PERIOD)
        for part in needed if self._is_lazy else ():
            if look_up(settings.source, "dataloader", part, "dataset", "names") is None:
                raise ConfigError(
                    f"The monitors make their loader from dataloader.{part}, whose dataset has no "
                    "'names' to replace. Turn off VAL_LOSS_PERIOD and PREDICTION_PERIOD"
                )

    def labelled_loader(self) -> Iterable[Any]:
        """The training loader on the held-out data, so that the batches have their labels."""
        if self._is_lazy:
            return self._instantiate("train", self.names)
        cfg = self._yacs()
        cfg.DATASETS.TRAIN = tuple(self.names)
        cfg.DATASETS.PROPOSAL_FILES_TRAIN = cfg.DATASETS.PROPOSAL_FILES_TEST
        return getattr(self._trainer, "build_train_loader", build_detection_train_loader)(cfg)

    def test_loader(self) -> Iterable[Any]:
        """Of the first data set, as an evaluation would read it."""
        if self._is_lazy:
            return self._instantiate("test", self.names[0])
        build = getattr(self._trainer, "build_test_loader", build_detection_test_loader)
        return build(self._yacs(), self.names[0])

    def _yacs(self) -> Any:
        cfg = self._cfg.clone()
        cfg.defrost()
        cfg.DATALOADER.NUM_WORKERS = 0
        if self._is_chosen:
            cfg.DATASETS.TEST = tuple(self.names)
        return cfg

    def _instantiate(self, part: str, names: Any) -> Iterable[Any]:
        root = self._cfg
        loader = copy.deepcopy(root.dataloader, {id(root): root})[part]  # references still resolve
        loader.dataset.names = names
        if "num_workers" in loader:
            loader.num_workers = 0
        return instantiate(loader)
