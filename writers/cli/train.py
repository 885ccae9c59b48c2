"""`writers train`, which is also ``tools/train_net.py``."""

import argparse
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from writers.checks import ConfigError
from writers.cli.detectron2 import check_devices, lazy_config, train_lazy, train_yacs, yacs_config
from writers.cli.errors import one_line_errors
from writers.cli.jobs import owned_folder, say_where, start_named_wandb, with_overrides
from writers.config import get_cfg
from writers.config.forms import look_up
from writers.config.parse import read_file
from writers.config.settings import Settings
from writers.detectron2.printer import LOGGER_NAME
from writers.process import get_rank

HELP = "train the digits job, or a detectron2 model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", default="", metavar="FILE", help="YAML, or a LazyConfig; default: digits")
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
        is_lazy = args.config_file.endswith(".py")
        layers = read_file(args.config_file) if args.config_file and not is_lazy else []
        if is_lazy:
            read_config, job = lazy_config, train_lazy
        elif any(look_up(layer, "MODEL", "META_ARCHITECTURE") for layer in layers):
            read_config, job = yacs_config, train_yacs
        else:
            read_config, job = _digits_config, _train_digits
        cfg = read_config(args)  # so that a mistake is reported once, not by every rank
        if job is train_yacs:
            check_devices(cfg.MODEL.DEVICE, "MODEL.DEVICE", args)
        elif is_lazy:
            check_devices(cfg.train.device, "train.device", args)
        from writers.cli.launch import launch

        launch(job, args)


def _digits_config(args: argparse.Namespace) -> Any:
    cfg = get_cfg()
    if args.config_file:
        cfg.merge_from_file(args.config_file)
    else:
        cfg.merge_from_list(["OUTPUT_DIR", "output/digits"])
    return with_overrides(cfg, args)


def _train_digits(args: argparse.Namespace) -> None:
    from writers.engine.evaluations import keep_evaluation
    from writers.examples.digits import job

    cfg = _digits_config(args)
    job.check_config(cfg)
    if cfg.MODEL.WEIGHTS and not os.path.isfile(cfg.MODEL.WEIGHTS):
        raise ConfigError(f"MODEL.WEIGHTS {cfg.MODEL.WEIGHTS!r} is not a file")
    trainer = job.DigitsTrainer(cfg)
    if args.eval_only:
        if not cfg.MODEL.WEIGHTS and not trainer.checkpointer.has_checkpoint():
            raise ConfigError(f"{cfg.OUTPUT_DIR} has no checkpoint; train, or set MODEL.WEIGHTS")
        is_last = (args.resume or not cfg.MODEL.WEIGHTS) and trainer.checkpointer.has_checkpoint()
        weights = trainer.checkpointer.get_checkpoint_file() if is_last else cfg.MODEL.WEIGHTS
        iteration = trainer.checkpointer.load(weights, checkpointables=[]).get("iteration")
        trainer.evaluate()
        keep_evaluation(cfg, trainer.results, weights, iteration)
        _print_results(trainer.results["val"])
        return
    trainer.resume_or_load(args.resume)
    settings = Settings(cfg)
    with owned_folder(settings, trainer.start_iter > 0):
        if get_rank() == 0:
            _log_to(Path(cfg.OUTPUT_DIR, "log.txt"))
        start_named_wandb(settings, args)
        trainer.fit()
    _print_results(trainer.results["val"])
    say_where(settings)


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
