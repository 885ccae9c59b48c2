"""`writers train`, which is also ``tools/train_net.py``."""

import argparse
import logging
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from writers.backends.wandb.ledger import offline_folders
from writers.cli.errors import one_line_errors
from writers.compat.printer import LOGGER_NAME
from writers.config import get_cfg, setup_wandb
from writers.config.build import check_all, folder_of
from writers.config.forms import look_up
from writers.config.merge import merge, merge_words
from writers.config.parse import ConfigError, read_file
from writers.config.settings import Settings
from writers.process import get_rank
from writers.record.layout import has_our_run
from writers.run.folder import own_folder

HELP = "train the digits job, or a detectron2 model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", default="", metavar="FILE", help="a YAML config; default: the digits job")
    add("--resume", action="store_true", help="go on from OUTPUT_DIR's last checkpoint, if any")
    add("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS or the last checkpoint")
    add("--num-gpus", type=int, default=1, help="processes on each machine")
    add("--num-machines", type=int, default=1)
    add("--machine-rank", type=int, default=0, help="this machine's number, from 0")
    add("--dist-url", default="auto", help="where the ranks meet, such as tcp://HOST:PORT")
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides, also as KEY=VALUE")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=HELP)
    add_arguments(parser)
    run(parser.parse_intermixed_args(argv))


def run(args: argparse.Namespace) -> None:
    with one_line_errors():
        layers = read_file(args.config_file) if args.config_file else []
        if any(look_up(layer, "MODEL", "META_ARCHITECTURE") for layer in layers):
            read_config, job = _detectron2_config, _train_detectron2
        else:
            read_config, job = _digits_config, _train_digits
        read_config(args)  # so that a mistake is reported once, not by every rank
        from writers.cli.launch import launch

        launch(job, args)


def _detectron2_config(args: argparse.Namespace) -> Any:
    try:
        from writers.integrations.detectron2 import add_writers_config
    except ModuleNotFoundError as error:
        raise ConfigError(f"{args.config_file} is a detectron2 config. {error}") from None
    from detectron2.config import get_cfg as get_detectron2_cfg

    cfg = add_writers_config(get_detectron2_cfg())
    for layer in read_file(args.config_file):
        merge(cfg, layer, trusted=True)  # as detectron2 does
    return _with_overrides(cfg, args)


def _train_detectron2(args: argparse.Namespace) -> None:
    from detectron2.engine import default_setup
    from detectron2.utils.logger import setup_logger

    from writers.examples import detectron2_job as job

    cfg = _detectron2_config(args)
    job.join_machine()
    has_checkpoint = os.path.exists(os.path.join(cfg.OUTPUT_DIR, "last_checkpoint"))
    if args.eval_only:
        setup_logger(distributed_rank=get_rank())
        job.prepare_data(cfg)
        job.evaluate(cfg, args.resume or not cfg.MODEL.WEIGHTS)
        return
    settings = Settings(cfg)
    with _owned_folder(settings, args.resume and has_checkpoint) as previous:
        job.follow_moved_weights(cfg, previous)
        job.prepare_data(cfg)
        with _left_as_it_is(Path(cfg.OUTPUT_DIR, "config.yaml")):
            default_setup(cfg, args)
        if settings.uses("wandb"):
            setup_wandb(cfg, args)
        trainer = job.Trainer(cfg)
        trainer.resume_or_load(args.resume)
        trainer.train()
    say_where(settings)


def _digits_config(args: argparse.Namespace) -> Any:
    cfg = get_cfg()
    if args.config_file:
        cfg.merge_from_file(args.config_file)
    else:
        cfg.merge_from_list(["OUTPUT_DIR", "output/digits", "WANDB.PROJECT", "digits"])
    return _with_overrides(cfg, args)


def _with_overrides(cfg: Any, args: argparse.Namespace) -> Any:
    merge_words(cfg, args.opts)
    cfg.OUTPUT_DIR = os.path.expanduser(Settings(cfg).folder())
    cfg.freeze()
    return cfg


def _train_digits(args: argparse.Namespace) -> None:
    from writers.examples.digits import job

    cfg = _digits_config(args)
    job.check_config(cfg)
    if cfg.MODEL.WEIGHTS and not os.path.isfile(cfg.MODEL.WEIGHTS):
        raise ConfigError(f"MODEL.WEIGHTS {cfg.MODEL.WEIGHTS!r} is not a file")
    trainer = job.DigitsTrainer(cfg)
    if args.eval_only:
        if not cfg.MODEL.WEIGHTS and not trainer.checkpointer.has_checkpoint():
            raise ConfigError(f"{cfg.OUTPUT_DIR} has no checkpoint; train, or set MODEL.WEIGHTS")
        trainer.resume_or_load(args.resume or not cfg.MODEL.WEIGHTS)
        trainer.evaluate()
        _print_results(trainer.results["val"])
        return
    trainer.resume_or_load(args.resume)
    settings = Settings(cfg)
    with _owned_folder(settings, trainer.start_iter > 0):
        if get_rank() == 0:
            _log_to(Path(cfg.OUTPUT_DIR, "log.txt"))
        if settings.uses("wandb"):
            setup_wandb(cfg, args)
        trainer.fit()
    _print_results(trainer.results["val"])
    say_where(settings)


@contextmanager
def _owned_folder(settings: Settings, resuming: bool) -> Iterator[Path | None]:
    check_all(settings)
    with ExitStack() as stack:
        try:
            previous = stack.enter_context(own_folder(folder_of(settings, (), _our_log), resuming))
        except (OSError, ValueError) as error:
            raise ConfigError(f"OUTPUT_DIR {settings.folder()!r} can't be used: {error}") from None
        yield previous


def _our_log(folder: Path) -> list[Path]:
    return [folder / "log.txt"] if has_our_run(folder) else []


@contextmanager
def _left_as_it_is(file: Path) -> Iterator[None]:
    """detectron2 writes its config over any that is there."""
    content = file.read_bytes() if get_rank() == 0 and file.is_file() else None
    try:
        yield
    finally:
        if content is not None:
            file.write_bytes(content)


def _log_to(file: Path) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stdout), logging.FileHandler(file)]
    for handler in handlers:
        handler.setFormatter(logging.Formatter("[%(asctime)s] %(message)s", "%m/%d %H:%M:%S"))
        for name in ("writers", LOGGER_NAME, "fvcore"):
            logging.getLogger(name).addHandler(handler)
            logging.getLogger(name).setLevel(logging.INFO)


def _print_results(results: Mapping[str, float]) -> None:
    if get_rank() == 0:
        print(f"\nHeld-out accuracy: {results['accuracy']:.2%} (loss {results['loss']:.4f})")


def say_where(settings: Settings) -> None:
    if get_rank() != 0:
        return
    folder = settings.folder()

    def command(name: str, *words: str) -> str:
        """A command of this environment, which need not be activated."""
        beside = Path(sys.executable).with_name(name)
        on_path = str(beside.parent) in os.environ.get("PATH", "").split(os.pathsep)
        program = name if on_path or not beside.exists() else _short(beside)
        return shlex.join([program, *words])

    lines = {"Checkpoint": os.path.join(folder, "model_final.pth")}
    if settings.uses("record") or settings.uses("json"):
        lines["Summary"] = command("writers", "show", folder)
    if settings.uses("json"):
        lines["Metrics"] = os.path.join(folder, "metrics.json")
    if settings.uses("tensorboard"):
        lines["TensorBoard"] = command("tensorboard", "--logdir", folder)
    if settings.uses("wandb") and (runs := offline_folders(folder)):
        lines["W&B (offline)"] = (
            f"{command('wandb', 'login')} && {command('wandb', 'sync', *map(str, runs))}"
        )
    print(f"The results are in {folder}")
    for label, text in lines.items():
        print(f"  {label + ':':15}{text}")


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
