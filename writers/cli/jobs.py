"""What every job of `writers train` does around its training."""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from writers.backends.wandb.ledger import offline_folders
from writers.checks import ConfigError
from writers.config.build import check_all, folder_of
from writers.config.folders import localise, localise_weights
from writers.config.merge import merge_words
from writers.config.settings import Settings
from writers.config.wandb import name_by_folder, start_wandb
from writers.masking import mask_command
from writers.process import get_rank
from writers.record.layout import has_our_run
from writers.run.folder import own_folder
from writers.urls import as_typed


def with_overrides(cfg: Any, args: argparse.Namespace) -> Any:
    merge_words(cfg, args.opts)
    cfg.OUTPUT_DIR = os.path.expanduser(Settings(cfg).folder())
    localise(cfg, args.resume or args.eval_only)
    localise_weights(cfg.MODEL, "WEIGHTS")
    cfg.freeze()
    return cfg


@contextmanager
def owned_folder(settings: Settings, resuming: bool) -> Iterator[None]:
    check_all(settings)
    with ExitStack() as stack:
        try:
            stack.enter_context(own_folder(folder_of(settings, (), _our_log), resuming))
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"OUTPUT_DIR {as_typed(settings.folder())!r} can't be used: {error}"
            ) from None
        yield


def _our_log(folder: Path) -> list[Path]:
    from writers.engine.evaluations import kept_evaluations

    return [folder / "log.txt", *kept_evaluations(folder)] if has_our_run(folder) else []


def start_named_wandb(settings: Settings, args: argparse.Namespace) -> None:
    """The run is named by its folder and its overrides."""
    if settings.uses("wandb"):
        words = " ".join(mask_command(args.opts))
        words = re.sub(r"(?i)\S*\b(?:output_dir|wandb\.\S+?)[ =]\S+", "", words)
        start_wandb(name_by_folder(settings, *words.split()), args)


def say_where(settings: Settings) -> None:
    if get_rank() != 0:
        return
    folder = as_typed(settings.folder())

    def command(name: str, *words: str) -> str:
        """A command of this environment, which need not be activated."""
        beside = Path(sys.executable).with_name(name)
        on_path = str(beside.parent) in os.environ.get("PATH", "").split(os.pathsep)
        program = name if on_path or not beside.exists() else _short(beside)
        return shlex.join([program, *words])

    lines = {"Checkpoint": os.path.join(folder, "model_final.pth")}
    if settings.uses("record") or settings.uses("json"):
        lines["Summary"] = command("writers", "show", folder)
        lines["In a browser"] = command("writers", "view", folder)
    if settings.uses("json"):
        lines["Metrics"] = os.path.join(folder, "metrics.json")
    if settings.uses("tensorboard"):
        lines["TensorBoard"] = command("tensorboard", "--logdir", folder)
    if settings.uses("wandb") and (runs := offline_folders(settings.folder())):
        lines["W&B (offline)"] = (
            f"{command('wandb', 'login')} && {command('wandb', 'sync', *map(str, runs))}"
        )
    print(f"The results are in {folder}")
    for label, text in lines.items():
        print(f"  {label + ':':15}{text}")


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
