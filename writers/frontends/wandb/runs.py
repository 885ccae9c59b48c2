"""What `wandb.init` returns: a run of this library, with the real client's run behind it."""

import inspect
import math
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import wandb

from writers.backends.wandb.backend import WandbBackend
from writers.backends.wandb.session import is_live
from writers.config.forms import as_data, as_mapping
from writers.config.open_run import start_without_console
from writers.config.run_storage import RunStorage, go_to, move_on, put_values
from writers.events.names import flatten
from writers.events.snapshots import is_a, is_tensor, on_device
from writers.events.storage import buffer_of
from writers.frontends.checkpoints import flush_before_saves
from writers.frontends.wandb import media
from writers.frontends.wandb.hooks import watch
from writers.locks import in_forked_children
from writers.pipeline.feeder import Feeder
from writers.record.facts import read_facts
from writers.record.layout import attempt_numbers
from writers.run.run import Run

_START_WAIT_S = 120
_SUMMARY = "summary/"
_MAX_LISTED = 32  # W&B makes a histogram of a longer array

active: list["WandbRun"] = []
in_forked_children(active.clear)


def start(arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    own: dict[str, Any] = {
        key: options.pop(key) for key in ("backends", "period") if key in options
    }
    folder = options.pop("log_dir", None)
    given = inspect.signature(wandb.init).bind(*arguments, **options).arguments
    given = {key: value for key, value in given.items() if value is not None}
    for run in [each for each in active if _has_ended(each)]:
        run.finish()
    if given.get("mode") == "disabled" and not (own or folder):  # as on ranks that log nothing
        return wandb.init(**given)
    reinit = given.pop("reinit", "finish_previous" if hasattr(sys, "ps1") else None)
    if active and reinit in (None, False, "default", "return_previous"):
        return active[-1]
    if active and reinit != "create_new":
        active[-1].finish()
    resume = given.get("resume", os.environ.get("WANDB_RESUME"))
    resumes = resume not in (None, False, "never")
    root = Path(given.get("dir") or os.environ.get("WANDB_DIR") or ".", "runs")
    run_id = given.get("id") or os.environ.get("WANDB_RUN_ID")
    if resume in (True, "auto") and not (run_id or folder):
        run_id = _unfinished_run(root)
    if run_id or not (resumes and folder):
        given["id"] = run_id = run_id or secrets.token_hex(4)
    config = _chosen(given)
    defaults = {
        "WRITERS.BACKENDS": ["tensorboard", "wandb", "record"],
        "WRITERS.WANDB.RULES": [{"when": {"Glob": f"{_SUMMARY}*"}, "then": "Drop"}],
    }
    own |= {"cfg": config or None, "resume": resumes}
    for_wandb = {"wandb": {"given": given | {"config": config}}}  # a script reads it back unmasked
    storage = start_without_console(folder or root / str(run_id), defaults, None, own, for_wandb)
    flush_before_saves(Run.of(storage))
    active.append(WandbRun(storage, config))
    return active[-1]


def _unfinished_run(root: Path) -> str | None:
    """As in W&B, ``resume="auto"`` goes on with the newest run here, unless that has finished."""
    runs = [path.parent for path in root.glob("*/record")]
    newest = max(runs, key=lambda run: (run / "record").stat().st_mtime, default=None)
    if newest is None or not (numbers := attempt_numbers(newest)):
        return None
    return None if read_facts(newest, numbers[-1]).get("status") == "finished" else newest.name


def _has_ended(run: "WandbRun") -> bool:
    """Whether other code has finished it through the real client."""
    real = run._real  # noqa: SLF001
    return wandb.run is not real if real.disabled else not is_live(real)


def _chosen(given: dict[str, Any]) -> dict[str, Any]:
    """Take the config out of `wandb.init`'s arguments."""
    config = given.pop("config", None)
    if isinstance(config, str):
        config = wandb.helper.parse_config(config)  # type: ignore[attr-defined]
    elif not isinstance(config, Mapping) and hasattr(config, "__dict__"):
        config = {key: value for key, value in vars(config).items() if not key.startswith("_")}
    kept, dropped = given.pop("config_include_keys", None), given.pop("config_exclude_keys", ())
    return {
        key: value
        for key, value in as_mapping(config).items()
        if key not in dropped and (kept is None or key in kept)
    }


class WandbRun:
    """Whatever it lacks, such as `id`, `url` or `log_artifact`, is the real client's run's.

    Attributes:
        config: W&B's config. A change reaches the record and TensorBoard too.
        summary: each metric's last value. One that you set is also logged, as ``summary/<key>``.
    """

    def __init__(self, storage: RunStorage, config: dict[str, Any]) -> None:
        self._storage, self._real = storage, _real_run(Run.of(storage), config)
        self._hooks: list[tuple[Any, list[Any]]] = []  # each watched model's
        self._words: dict[str, Any] = {}  # the last of each value that is a string or a list
        self.config = _Settable(self._real.config, storage.put_hparams, lambda: {})
        self.summary = _Settable(self._real.summary, self._note_summary, self._latest)
        stored = as_mapping(dict(self._real.config))
        if changed := {k: v for k, v in stored.items() if config.get(k) != v and k[:1] != "_"}:
            storage.put_hparams(changed)  # by a sweep, or by an earlier attempt

    @property
    def step(self) -> int:
        """The step of the next `log` that isn't given one."""
        return self._storage.iter

    def log(
        self, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None
    ) -> None:
        """Log at `step`, or at the current one. With `commit`, the current step then moves on.

        As in W&B, `commit` is by default True unless there is a `step`. Unlike there, values for
        an earlier step are kept.
        """
        if not isinstance(data, Mapping):
            raise TypeError("wandb.log must be passed a dictionary")
        storage = self._storage
        shown_at, values = go_to(storage, step), flatten(data, ".")
        others = {name: values.pop(name) for name in list(values) if not _is_plain(values[name])}
        put_values(storage, values, shown_at)
        for name, value in others.items():
            if (data := _as_json(value)) is not None:
                self._words[name] = data
                media.put_json(storage, name, data, shown_at)
            elif _is_array(value):
                storage.put_histogram(name, value, 32, shown_at)
            elif not media.put(storage, name, value, shown_at):
                message = f"{name!r} is logged to W&B alone: only its own client can take that."
                buffer_of(storage).notices.warn_once((name, "wandb"), message)
                self._real.log({name: media.as_real(value), "iteration": shown_at})
        if (step is None if commit is None else commit) and shown_at == storage.iter:
            move_on(storage)

    def define_metric(self, name: str, step_metric: Any = None, *more: Any, **options: Any) -> Any:
        """Show the names that match against the metric `step_metric`. The rest is W&B's."""
        summary = options.get("summary", more[2] if len(more) > 2 else None)
        goal = options.get("goal", more[3] if len(more) > 3 else None)
        if (best := str(goal or "")[:3] or summary) in ("min", "max"):
            self._storage.define(name, best=best)
        if step_metric is not None:
            self._storage.define(name, axis=getattr(step_metric, "name", step_metric))
        elif not (more or options.get("step_sync")):
            step_metric = "iteration"  # or an exact name would escape our axis
        return self._real.define_metric(name, step_metric, *more, **options)

    def alert(self, title: str, text: str, level: Any = None, wait_duration: Any = None) -> None:
        """Send W&B's alert, and log it as the text ``alerts/<title>``."""
        self._real.alert(title, text, level, wait_duration)
        self._storage.put_text(f"alerts/{title}", text)

    def watch(
        self,
        models: Any,
        criterion: Any = None,
        log: str | None = "gradients",
        log_freq: int = 1000,
        idx: int | None = None,
        log_graph: bool = False,
    ) -> None:
        """Log histograms of ``gradients``, ``parameters`` or ``all``, every `log_freq` batches."""
        listed = models if isinstance(models, list | tuple) else [models]
        for number, model in enumerate(listed, len(self._hooks) if idx is None else idx):
            prefix = f"graph_{number}" if number else ""
            hooks = watch(self._storage, model, prefix, log, log_freq) if log else ()
            self._hooks.append((model, list(hooks)))
        if log_graph:
            self._real.watch(models, criterion, None, log_freq, idx, log_graph)

    def unwatch(self, models: Any = None) -> None:
        """Stop watching these models, or all."""
        listed = models if isinstance(models, list | tuple) else [models]
        for model, hooks in self._hooks:
            while hooks and (models is None or any(model is each for each in listed)):
                hooks.pop().remove()

    def flush(self) -> bool:
        """Make all that was logged safe from a kill, as `EventStorage.flush` does."""
        return self._storage.flush()

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        """Write what is left and end the run, as failed if `exit_code` isn't 0."""
        if self in active:
            active.remove(self)
            self.unwatch()
            if exit_code:
                Run.of(self._storage).fail()
            self._storage.close()
            if self._real.disabled and wandb.run is self._real:
                wandb.finish()

    def __enter__(self) -> "WandbRun":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.finish()

    def __getattr__(self, name: str) -> Any:
        if name == "_real":
            raise AttributeError(name)
        return getattr(self._real, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("name", "notes", "tags"):
            setattr(self._real, name, value)
        else:
            super().__setattr__(name, value)

    def _latest(self) -> dict[str, Any]:
        return self._words | {name: value for name, (value, _) in self._storage.latest().items()}

    def _note_summary(self, values: Mapping[str, Any]) -> None:
        if any(key in buffer_of(self._storage).catalog for key in values):
            (run := Run.of(self._storage)).write_everything()  # or a row would overwrite it later
            run.flush_workers(time.monotonic() + _START_WAIT_S)
        flat = flatten(values, ".", _SUMMARY).items()
        plain = {key: value for key, value in flat if isinstance(value, str) or _is_plain(value)}
        put_values(self._storage, plain, self.step)


def _real_run(run: Run, config: dict[str, Any]) -> Any:
    """Where this process doesn't log to W&B, one that does nothing."""
    for worker in [output.worker for output in run.schedule.outputs]:
        if isinstance(worker, Feeder) and isinstance(worker.backend, WandbBackend):
            worker.wait_for(worker.submit(lambda: None), time.monotonic() + _START_WAIT_S)
            if worker.backend.run is not None:
                return worker.backend.run
    return wandb.init(mode="disabled", config=config)


def _is_array(value: Any) -> bool:
    return is_tensor(value) or isinstance(value, np.ndarray | np.generic)


def _as_json(value: Any) -> Any:
    """A string, a list or a short array as W&B would keep it. None for anything else."""
    if _is_array(value):
        is_text = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "OSU"
        is_short = math.prod(value.shape) <= _MAX_LISTED and not on_device(value)
        return as_data(value) if is_text or is_short else None
    if isinstance(value, list | tuple):
        items = [_as_json(each) if not _is_number(each) else as_data(each) for each in value]
        return None if any(each is None for each in items) else items
    return value if isinstance(value, str) else None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _is_plain(value: Any) -> bool:
    """Whether `RunStorage.log` shows it as W&B would."""
    if value is None or _is_number(value):
        return True
    if _is_array(value):
        return math.prod(value.shape) == 1 and getattr(value.dtype, "kind", "f") not in "OSU"
    kinds = ("pandas", "DataFrame"), ("matplotlib.figure", "Figure"), ("PIL.Image", "Image")
    return any(is_a(value, *kind) for kind in kinds)


class _Settable(Mapping[str, Any]):
    """W&B's config or summary, whose changes are also told to `note`. `newer` comes first."""

    def __init__(
        self, real: Any, note: Callable[[Any], None], newer: Callable[[], Mapping[str, Any]]
    ) -> None:
        vars(self).update(_real=real, _note=note, _newer=newer, _set=set())

    def update(self, values: Any = None, *arguments: Any, **options: Any) -> None:
        values = values if isinstance(values, dict) else as_mapping(values)
        self._note(values)
        self._real.update({k: media.as_real(v) for k, v in values.items()}, *arguments, **options)
        self._set.update(values)

    def setdefaults(self, values: Any) -> None:
        self.update({k: v for k, v in as_mapping(values).items() if k not in self})

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def __getitem__(self, key: str) -> Any:
        newer = self._newer()
        return newer[key] if key in newer and key not in self._set else self._real[key]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__") or "_real" not in vars(self):
            raise AttributeError(key)
        return self[key] if key in self._newer() else getattr(self._real, key)

    def __iter__(self) -> Iterator[str]:
        newer = [key for key in self._newer() if not key.startswith(_SUMMARY)]
        return iter(dict.fromkeys([*self._real.keys(), *newer]))

    def __len__(self) -> int:
        return len(list(self.__iter__()))

    def __repr__(self) -> str:
        return repr(dict(self))
