"""From a config to workers, to writers around them, and to the folder that a run owns."""

import copy
import inspect
import os
import pickle
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import yaml

from writers.backends import json
from writers.backends.mlflow import MLflowBackend
from writers.backends.tensorboard import backend as tensorboard
from writers.backends.wandb.backend import WandbBackend
from writers.backends.wandb.session import syncs_tensorboard
from writers.checks import ConfigError
from writers.config.forms import look_up
from writers.config.settings import Section, Settings, config_errors
from writers.config.wandb import home_of, init_arguments
from writers.delivery.backend import Backend
from writers.delivery.follower import Follower
from writers.delivery.hosted import Helper, Hosted
from writers.delivery.outlet import Outlet
from writers.delivery.recorder import Recorder
from writers.delivery.worker import Worker
from writers.detectron2 import writers as shells
from writers.detectron2.printer import CommonMetricPrinter
from writers.detectron2.shell import Shell, binding_of, sent_on, shell_around
from writers.detectron2.writer import EventWriter
from writers.masking import mask_config
from writers.process import get_rank
from writers.read.configs import check_size
from writers.registry import added_backends
from writers.run.folder import FindFiles, Folder
from writers.urls import as_typed

_helpers: "WeakKeyDictionary[Settings, Helper]" = WeakKeyDictionary()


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
_BUILT_IN: dict[str, tuple[type[Backend], Callable[..., Backend], type[Shell]]] = {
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
            make = partial(_build_writer, settings, section)
            folder = None if section.name == "console" else home_of(settings)
            writers.append(sent_on(make, folder, settings.mirror))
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
        if made := settings.backend_options.get(name, {}).get("made"):
            return made
        if name == "console":
            return CommonMetricPrinter(settings.max_iter, section.window)
        if name == "record":
            return Recorder(settings.folder())
        if name in _BUILT_IN or _is_backend(added := added_backends()[name]()):
            return _follower(settings, section)
        options = _options_for(added, settings, section)
        return added(window_size=section.window, rules=section.rules, **options)


def _follower(settings: Settings, section: Section) -> Follower:
    outlet = build_outlet(settings, section)
    if settings.cfg.WRITERS.HELPER and settings.uses("record") and _can_move(settings, section):
        own = copy.copy(settings)
        own.backend_options = {section.name: settings.backend_options.get(section.name, {})}
        own.output_dir = os.path.abspath(os.path.expanduser(settings.folder()))
        with suppress(pickle.PicklingError, TypeError, AttributeError):
            recipe = pickle.dumps(partial(build_outlet, own, section))
            return Hosted(outlet, recipe, _helpers.setdefault(settings, Helper()))
    return Follower(outlet)


def _can_move(settings: Settings, section: Section) -> bool:
    """To the helper process. A library that the user has imported may be sharing its run."""
    if (
        os.name != "posix"
        or settings.backend_options.get(section.name, {}).get("purge_step") is not None
    ):
        return False  # a thread that took over would purge a second time
    if section.name in ("json", "tensorboard"):
        return not (section.options.get("url") or syncs_tensorboard())
    return section.name in settings.unshared and not look_up(settings.cfg.WANDB, "RESUME_FROM")


def build_outlet(settings: Settings, section: Section) -> Outlet:
    name = section.name
    with config_errors(f"WRITERS.{name.upper()}: "):
        if name in _BUILT_IN:
            _, make, kind = _BUILT_IN[name]
            backend = make(settings, **section.options | settings.backend_options.get(name, {}))
        elif _is_backend(kind := added_backends()[name]()):
            backend = kind(**_options_for(kind, settings, section))
        else:
            raise ValueError("only a Backend can be fed from the record")
        return Outlet(backend, kind.__name__, section.window, section.rules, name)


def _options_for(added: Any, settings: Settings, section: Section) -> dict[str, Any]:
    takes_a_folder = "output_dir" in inspect.signature(added).parameters
    return ({"output_dir": settings.folder_as_typed()} if takes_a_folder else {}) | section.options


def _build_writer(settings: Settings, section: Section) -> EventWriter:
    kinds: dict[str, type[Shell]] = {"record": shells.RecordWriter, "console": CommonMetricPrinter}
    kinds |= {name: shell for name, (_, _, shell) in _BUILT_IN.items()}
    built = build(settings, section) if get_rank() == 0 or section.name == "console" else None
    if built is None or isinstance(built, Worker):
        built = shell_around(kinds.get(section.name, Shell), built)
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
    cfg, config = settings.source, _as_yaml(mask_config(settings.saved))
    weights = look_up(cfg, "MODEL", "WEIGHTS") or look_up(cfg, "train", "init_checkpoint") or ""
    rest = str(weights), settings.monitors.STALL_SECONDS, settings.notify, settings.mirror
    return Folder(settings.folder(), config, [*finders, *extra], settings.shown(), *rest)


def files_of(name: str, folder: Path) -> list[Path]:
    """Those that the back end of this name has written there."""
    kind: Any = _BUILT_IN[name][0] if name in _BUILT_IN else added_backends()[name]()
    return list(kind.files(folder)) if _is_backend(kind) else []


def _as_yaml(config: dict[str, Any]) -> str:
    """One that could not be read back is refused now."""
    try:
        check_size(config)
    except yaml.YAMLError as error:
        raise ConfigError(f"The config can't be stored with the run: {error}") from None
    return as_typed(yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _is_backend(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Backend)
