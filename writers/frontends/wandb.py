"""Takes the place of ``import wandb``::

    from writers.frontends import wandb

    wandb.init(project="digits", config=args)
    wandb.log({"loss": loss}, step=step)
    wandb.finish()

The script then also has TensorBoard, the record and clean resumes, in the folder ``runs/<id>``.
The run is the real client's, and so is every name that isn't described here.
"""

from collections.abc import Callable
from typing import Any

import wandb as _client

from writers.adapters.wandb.media import Audio, Histogram, Image, Video
from writers.adapters.wandb.start import start
from writers.adapters.wandb.tap import taps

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

Html, Table, agent, finish = _client.Html, _client.Table, _client.agent, _client.finish


def init(*arguments: Any, **options: Any) -> Any:
    """Call the real `wandb.init`. What is logged to its run then goes to every back end.

    It also takes `log_dir`, for a folder other than ``runs/<id>``, and `backends` and `period` as
    `open_run` does. The back ends are by default TensorBoard, W&B and the record. The run gains a
    method ``flush()``, which makes all that was logged safe from a kill.
    """
    for name in ("run", "config", "summary"):  # a script may have assigned to these
        globals().pop(name, None)
    return start(arguments, options)


def teardown(exit_code: int | None = None) -> None:
    for tap in list(taps):
        tap.close(exit_code)
    _client.teardown(exit_code)


def _of_the_active_run(name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        """The real client's function of this name, which changes with the active run."""
        return getattr(_client, name)(*arguments, **options)

    return call


alert, define_metric, log, unwatch, watch = map(
    _of_the_active_run, ["alert", "define_metric", "log", "unwatch", "watch"]
)


def __getattr__(name: str) -> Any:
    return getattr(_client, name)
