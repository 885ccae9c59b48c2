"""`writers sync`."""

import argparse
import time
from pathlib import Path
from typing import Any

from writers.backends.background import BackgroundWriter
from writers.config import get_cfg
from writers.config.build import build_one
from writers.config.merge import merge, merge_words
from writers.config.parse import ConfigError, read_file
from writers.config.settings import Settings, config_errors, look_up, plain
from writers.files import writable_folder
from writers.record import layout
from writers.record.read import read_run
from writers.record.replay import Replay

HELP = "replay a run into a back end, adding only what that lacks"

_GIVE_UP_AFTER_S = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder")
    add("--to", required=True, metavar="BACKEND", help="json, tensorboard, wandb or mlflow")
    add("-o", "--output", metavar="FOLDER", help="where the back end's files go; default: RUN")
    add("--config-file", metavar="FILE", help="WRITERS and WANDB to use over the run's own")
    add("opts", nargs="*", metavar="KEY VALUE", help="overrides, such as WANDB.PROJECT digits")


def run(args: argparse.Namespace) -> None:
    recorded = read_run(args.run)
    name = args.to.lower()
    if name in ("console", "record"):
        raise ConfigError(f"--to {name}: a run can't be replayed into that")
    settings = _settings(recorded.config, Path(args.output or recorded.path), args)
    with config_errors():
        backend = settings.backend(name, "--to")
    with layout.claim(writable_folder(settings.folder()), "sync"):
        replay = recorded._replay()
        writer = build_one(settings, backend)
        if not isinstance(writer, BackgroundWriter):
            raise ConfigError(f"--to {name}: only a BackgroundWriter can take a replay")
        is_complete = _replay(writer, recorded.path, replay, name)
    if not is_complete:
        raise SystemExit(f"error: {name} did not take everything. Mend the cause, and sync again.")
    print(f"{name} is up to date: {writer._events_offered:,} events added.")


def _settings(config: dict[str, Any], output: Path, args: argparse.Namespace) -> Settings:
    cfg = get_cfg()
    for layer in [config, *(read_file(args.config_file) if args.config_file else [])]:
        sections = {key: look_up(layer, key) or {} for key in ("WRITERS", "WANDB")}
        if layer is config:  # another package's back end need not be installed here
            sections["WRITERS"] = {
                k: v for k, v in sections["WRITERS"].items() if k.upper() in cfg.WRITERS
            }
        merge(cfg, sections)
    merge_words(cfg, args.opts)
    cfg.WRITERS.BACKENDS = []  # the run's own need not be installed here
    ours = {"WRITERS": plain(cfg.WRITERS), "WANDB": plain(cfg.WANDB), "OUTPUT_DIR": str(output)}
    return Settings(config | ours)


def _replay(writer: BackgroundWriter, run: Path, replay: Replay, name: str) -> bool:
    from rich.console import Console
    from rich.progress import Progress

    delivery = writer._running
    console = Console(stderr=True, markup=False)
    with Progress(console=console, redirect_stdout=False, redirect_stderr=False) as progress:
        task = progress.add_task(f"To {name}", total=sum(each.size for each in replay.attempts))
        done = delivery.submit(
            lambda: writer._sync(run, replay, lambda n: progress.advance(task, n))
        )
        last_fine = time.monotonic()
        while not done.wait(0.05) and time.monotonic() - last_fine < _GIVE_UP_AFTER_S:
            if delivery.retry.error is None:
                last_fine = time.monotonic()
    failed = not done.is_set() or delivery.retry.error is not None
    writer.close(_GIVE_UP_AFTER_S if failed else 3600)
    return not failed and delivery.retry.error is None and not writer._losses()
