"""From a config to workers, to writers around them, and to the folder that a run owns."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from writers.backends import json
from writers.backends.mlflow import MLflowBackend
from writers.backends.tensorboard import backend as tensorboard
from writers.backends.wandb.backend import WandbBackend
from writers.compat import writers as shells
from writers.compat.background import BackgroundWriter, shell_around
from writers.compat.printer import CommonMetricPrinter
from writers.compat.shell import Shell, binding_of
from writers.compat.writer import EventWriter
from writers.config.forms import look_up
from writers.config.settings import Section, Settings, config_errors
from writers.config.wandb import home_of, init_arguments
from writers.pipeline.backend import Backend
from writers.pipeline.feeder import Feeder
from writers.pipeline.recorder import Recorder
from writers.pipeline.worker import Worker
from writers.process import get_rank
from writers.registry import added_backends
from writers.run.folder import FindFiles, Folder


def _json(settings: Settings, url: str | None = None) -> Backend:
    return json.make(os.path.join(url or settings.folder(), "metrics.json"))


def _tensorboard(
    settings: Settings, url: str | None = None, subfolder: str = "", **options: Any
) -> Backend:
    return tensorboard.make(os.path.join(url or settings.folder(), subfolder), **options)


def _wandb(
    settings: Settings, image_key: str | None = None, stays_online: bool = False, given: Any = None
) -> Backend:
    arguments = init_arguments(settings, given=given)
    return WandbBackend(image_key, home_of(settings), stays_online, **arguments)


def _mlflow(settings: Settings, **options: Any) -> Backend:
    return MLflowBackend(dir=settings.output_dir, **options)


# For each: its class, what makes it from its section's options, and its writer.
_BUILT_IN: dict[str, tuple[type[Backend], Callable[..., Backend], type[BackgroundWriter]]] = {
    "json": (json.JSONBackend, _json, shells.JSONWriter),
    "tensorboard": (tensorboard.TensorboardBackend, _tensorboard, shells.TensorboardWriter),
    "wandb": (WandbBackend, _wandb, shells.WandbWriter),
    "mlflow": (MLflowBackend, _mlflow, shells.MLflowWriter),
}


def build_writers(cfg: Mapping[str, Any]) -> list[EventWriter]:
    """The writers that ``cfg.WRITERS`` names, for a trainer's hook::

        trainer.register_hooks([PeriodicWriter(build_writers(cfg))])

    They carry the config's periods and its ``METRICS``. `cfg` is a yacs config or any mapping.
    """
    return writers_from(Settings(cfg))


def writers_from(settings: Settings) -> list[EventWriter]:
    writers: list[EventWriter] = []
    try:
        for section in in_building_order(settings):
            writers.append(_build_writer(settings, section))
    except BaseException:
        for writer in writers:
            writer.close()
        raise
    return writers


def check_all(settings: Settings) -> None:
    """Refuse what only a back end's library can judge, before a run's folder is touched."""
    if settings.uses("wandb") and get_rank() == 0:
        init_arguments(settings, given=settings.backend_options.get("wandb", {}).get("given"))


def in_building_order(settings: Settings) -> list[Section]:
    """The printer puts ``eta_seconds`` as it writes, and the record may refuse the folder."""
    return sorted(settings.backends, key=lambda each: {"console": 0, "record": 1}.get(each.name, 2))


def build(settings: Settings, section: Section) -> Worker | EventWriter:
    """On rank 0: a back end's worker or, for one that is a writer by itself, that writer."""
    name = section.name
    with config_errors(f"WRITERS.{name.upper()}: "):
        if name == "console":
            return CommonMetricPrinter(settings.max_iter, section.window)
        if name == "record":
            return Recorder(settings.folder())
        if name in _BUILT_IN:
            _, make, shell = _BUILT_IN[name]
            backend = make(settings, **section.options | settings.backend_options.get(name, {}))
            return Feeder(backend, shell.__name__, section.window, section.rules, name)
        added, options = added_backends()[name](), dict(section.options)
        if "output_dir" in inspect.signature(added).parameters:
            options.setdefault("output_dir", settings.folder_as_typed())
        if _is_backend(added):
            return Feeder(added(**options), added.__name__, section.window, section.rules, name)
        return added(window_size=section.window, rules=section.rules, **options)


def _build_writer(settings: Settings, section: Section) -> EventWriter:
    kinds: dict[str, type[Shell]] = {"record": shells.RecordWriter, "console": CommonMetricPrinter}
    kinds |= {name: shell for name, (_, _, shell) in _BUILT_IN.items()}
    built = build(settings, section) if get_rank() == 0 or section.name == "console" else None
    if built is None or isinstance(built, Worker):
        built = shell_around(kinds.get(section.name, BackgroundWriter), built)
        if isinstance(built, shells.WandbWriter):
            shells.start_early(built, home_of(settings), settings.cfg.WANDB.DIR)
    if isinstance(built, Shell):
        built.period = section.period
        if binding := binding_of(built):
            binding.worker.period = section.period
            binding.configure(settings.metrics, settings.max_backlog_mb)
    return built


def folder_of(settings: Settings, others: Iterable[Any] = (), *extra: FindFiles) -> Folder:
    """`others` are back ends that the config doesn't name, and `extra` finds yet more files."""
    named = [added_backends()[s.name]() for s in settings.backends if s.name in added_backends()]
    classes: list[Any] = [*(kind for kind, _, _ in _BUILT_IN.values()), *named, *map(type, others)]
    finders: list[FindFiles] = [kind.files for kind in dict.fromkeys(classes) if _is_backend(kind)]
    if subfolder := look_up(settings.cfg, "WRITERS", "TENSORBOARD", "SUBFOLDER"):
        finders.append(lambda run: tensorboard.TensorboardBackend.files(Path(run, subfolder)))
    config = yaml.safe_dump(settings.saved, sort_keys=False, allow_unicode=True)
    return Folder(settings.folder(), config, [*finders, *extra], settings.shown())


def _is_backend(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Backend)
