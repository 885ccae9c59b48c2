"""Takes the place of ``import wandb``::

    from writers.frontends import wandb

    wandb.init(project="digits", config=args)
    wandb.log({"loss": loss}, step=step)
    wandb.finish()

The script then also has TensorBoard, the record and clean resumes, in the folder ``runs/<id>``.
Every name that isn't defined here is the real client's.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import wandb as _client

from writers.frontends.wandb.media import Audio, Histogram, Html, Image, Table, Video
from writers.frontends.wandb.runs import WandbRun, active, start

__all__ = [
    "Audio",
    "Histogram",
    "Html",
    "Image",
    "Table",
    "Video",
    "agent",
    "alert",
    "define_metric",
    "finish",
    "init",
    "log",
    "unwatch",
    "watch",
]


def init(*arguments: Any, **options: Any) -> WandbRun:
    """Start a run, with the arguments of `wandb.init`. With `id` and `resume`, go on with one.

    It also takes `log_dir`, for a folder other than ``runs/<id>``, and `backends` and `period` as
    `open_run` does. The back ends are by default TensorBoard, W&B and the record.
    """
    for name in ("run", "config", "summary"):  # a script may have assigned to these
        globals().pop(name, None)
    return start(arguments, options)


def log(data: Mapping[str, Any], step: int | None = None, commit: bool | None = None) -> None:
    """Log a dict of numbers and media to the active run: ``wandb.log({"loss": 0.3})``."""
    _active("log").log(data, step, commit)


def finish(exit_code: int | None = None, quiet: bool | None = None) -> None:
    """End the active run, as failed if `exit_code` isn't 0."""
    (active[-1] if active else _client).finish(exit_code)


def define_metric(name: str, step_metric: Any = None, *arguments: Any, **options: Any) -> Any:
    """Show the names that match against the metric `step_metric`, in TensorBoard too."""
    return _active("define_metric").define_metric(name, step_metric, *arguments, **options)


def alert(title: str, text: str, level: Any = None, wait_duration: Any = None) -> None:
    """Send W&B's alert, and log it as the text ``alerts/<title>``."""
    _active("alert").alert(title, text, level, wait_duration)


def watch(*arguments: Any, **options: Any) -> None:
    """Log histograms of a model's gradients or parameters: ``wandb.watch(model, log_freq=100)``."""
    _active("watch").watch(*arguments, **options)


def unwatch(models: Any = None) -> None:
    """Stop watching these models, or all."""
    _active("unwatch").unwatch(models)


def agent(
    sweep_id: str, function: Callable[[], Any] | None = None, *arguments: Any, **options: Any
) -> None:
    """W&B's sweep agent. Each call of `function` ends the run that it has started."""
    _client.agent(sweep_id, function and partial(_trial, function), *arguments, **options)


def _trial(function: Callable[[], Any]) -> None:
    earlier = list(active)
    try:
        function()
    finally:
        for run in [each for each in active if each not in earlier]:
            run.finish()


def _active(call: str) -> Any:
    """A run that another library has started with the real client will do."""
    if run := active[-1] if active else _client.run:
        return run
    raise _client.Error(f"You must call wandb.init() before wandb.{call}()")


def __getattr__(name: str) -> Any:
    if active and name in ("run", "config", "summary"):
        return active[-1] if name == "run" else getattr(active[-1], name)
    return getattr(_client, name)
