"""`writers sync`."""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

from writers.analysis.configs import read_config
from writers.analysis.find import one_run
from writers.checks import ConfigError
from writers.compat.shell import binding_of
from writers.config import get_cfg
from writers.config.build import build
from writers.config.forms import is_from_yacs, look_up, our_sections, plain
from writers.config.merge import merge, merge_words
from writers.config.parse import read_file
from writers.config.settings import Settings, config_errors
from writers.events.storage import EventStorage
from writers.files import writable_folder
from writers.pipeline.feeder import Feeder
from writers.record import layout
from writers.record.lock import lock_folder
from writers.run.folder import saved_config
from writers.run.run import Output, Run
from writers.sources import Source
from writers.sources.kinds import DETECTRON2, WANDB
from writers.sources.stored import RECORD

HELP = "replay a run into a back end, adding only what that lacks"

_BACKENDS = "json, tensorboard, wandb or mlflow"
_GIVE_UP_AFTER_S = 5
_CLOSE_TIMEOUT_S = 3600
_UNSTATED = 2**53  # a period that nobody would give


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder")
    add("--to", required=True, metavar="BACKEND", help=_BACKENDS)
    add("-o", "--output", metavar="FOLDER", help="where the back end's files go; default: RUN")
    add("--config-file", metavar="FILE", help="WRITERS and WANDB to use over the run's own")
    add("opts", nargs="*", metavar="KEY VALUE", help="overrides, such as WANDB.PROJECT digits")


def run(args: argparse.Namespace) -> None:
    found = one_run(args.run)
    folder, is_ours = found.folder, found.stored.tool == RECORD
    name = args.to.lower()
    if name in ("console", "record"):
        raise ConfigError(f"--to {name}: a run can't be replayed into that; use {_BACKENDS}")
    is_in_place = Path(args.output or folder).resolve() == folder.resolve()
    if is_in_place and (not found.is_latest or _would_hide(found.stored.tool, name)):
        raise ConfigError(
            f"the new log would hide the one in {folder}; give another with -o FOLDER"
        )
    # The user may have edited config.yaml, or it may be another program's.
    saved = read_config(saved_config(folder)) if is_ours else found.read_config()
    stored = [saved, _edited(folder / "config.yaml", saved)]
    cfg, states_a_period = _merged(stored, args)
    ours = {key: plain(cfg[key]) for key in ("WRITERS", "WANDB")}
    settings = Settings(stored[0] | ours, output_dir=str(args.output or folder))
    settings.is_yacs = is_from_yacs(saved)
    with config_errors():
        section = settings.backend(name, "--to")
    if name == "wandb":
        section.options["stays_online"] = True
    with lock_folder(writable_folder(settings.folder()), "sync"):
        source = found.refresh().stored.with_media(found.source)
        with Run(EventStorage()).start() as syncing:
            syncing.start_iter = None  # a resume, which will put nothing
            syncing.shown_config = settings.shown()
            feeder = _add(syncing, build(settings, section), name)
            # Writers made by hand had no period, so their own writes are repeated.
            feeder.period = section.period if states_a_period else None
            in_time = _replay(feeder, folder, source, name)
            is_complete = syncing.close(_CLOSE_TIMEOUT_S if in_time else _GIVE_UP_AFTER_S)
    if not is_complete:
        raise SystemExit(f"error: {name} did not take everything. Mend the cause, and sync again.")
    print(f"{name} is up to date: {feeder.delivered:,} events added.")


def _would_hide(tool: str, backend: str) -> bool:
    """Whether, in one folder, the back end's files would be read in the place of the tool's."""
    is_read = backend in ("json", "tensorboard") or (backend, tool) == ("wandb", WANDB)
    return is_read and tool not in (RECORD, DETECTRON2)


def _edited(path: Path, saved: dict[str, Any]) -> dict[str, Any]:
    """The file's ``WRITERS`` and ``WANDB``, if it has the first."""
    try:
        config = read_config(path)
    except layout.RecordError:
        return {}
    return config if config != saved and look_up(config, "WRITERS") else {}


def _merged(stored: list[dict[str, Any]], args: argparse.Namespace) -> tuple[Any, bool]:
    """The settings, and whether anybody has stated a period."""
    cfg = get_cfg()
    cfg.WRITERS.PERIOD = _UNSTATED
    for layer in [*stored, *(read_file(args.config_file) if args.config_file else [])]:
        sections: dict[str, Any] = {"WRITERS": {}} | our_sections(layer)
        if any(layer is each for each in stored):  # another package's back end may be missing here
            sections["WRITERS"] = {
                k: v for k, v in (sections["WRITERS"] or {}).items() if k.upper() in cfg.WRITERS
            }
        merge(cfg, sections)
    merge_words(cfg, args.opts)
    cfg.WRITERS.BACKENDS = []  # the run's own need not be installed here
    own_period = look_up(cfg.WRITERS, args.to, "PERIOD")
    return cfg, own_period is not None or cfg.WRITERS.PERIOD != _UNSTATED


def _add(syncing: Run, built: Any, name: str) -> Feeder:
    binding = binding_of(built)
    feeder = binding.worker if binding else built
    if not isinstance(feeder, Feeder):
        raise ConfigError(f"--to {name}: only a Backend or a BackgroundWriter can take a replay")
    if binding:
        binding.move_to(syncing)
    syncing.add(Output(feeder, built if binding else None), _UNSTATED)
    return feeder


def _replay(feeder: Feeder, folder: Path, source: Source, name: str) -> bool:
    """Says whether it got to the end."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, markup=False)
    with Progress(console=console, redirect_stdout=False, redirect_stderr=False) as progress:
        task = progress.add_task(f"To {name}", total=sum(each.size for each in source.attempts))
        done = feeder.submit(partial(feeder.sync, folder, source, partial(progress.advance, task)))
        last_fine = time.monotonic()
        while not done.wait(0.05) and time.monotonic() - last_fine < _GIVE_UP_AFTER_S:
            if feeder.retry.error is None:
                last_fine = time.monotonic()
    return done.is_set()
