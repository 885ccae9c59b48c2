"""`writers train` for the two kinds of detectron2 config."""

import argparse
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from writers.checks import ConfigError
from writers.cli.jobs import owned_folder, say_where, start_named_wandb, with_overrides
from writers.config import add_writers_config
from writers.config.folders import localise, localise_weights
from writers.config.merge import merge
from writers.config.parse import read_file
from writers.config.settings import Settings
from writers.process import get_rank


def _need_detectron2(args: argparse.Namespace) -> None:
    try:
        importlib.import_module("writers.integrations.detectron2")
    except ModuleNotFoundError as error:
        raise ConfigError(f"{args.config_file} is a detectron2 config. {error}") from None


def yacs_config(args: argparse.Namespace) -> Any:
    _need_detectron2(args)
    from detectron2.config import get_cfg as get_detectron2_cfg

    cfg = add_writers_config(get_detectron2_cfg())
    for layer in read_file(args.config_file):
        merge(cfg, layer, trusted=True)  # as detectron2 does
    return with_overrides(cfg, args)


def lazy_config(args: argparse.Namespace) -> Any:
    _need_detectron2(args)
    from writers.examples import lazy_job

    cfg = lazy_job.read_config(args.config_file, args.opts)
    cfg.train.output_dir = os.path.expanduser(Settings(cfg).folder())
    localise(cfg, args.resume or args.eval_only)
    localise_weights(cfg.train, "init_checkpoint")
    return cfg


def check_devices(device: str, key: str, args: argparse.Namespace) -> None:
    """Before any process is started. detectron2's `DefaultTrainer` can't share out a CPU."""
    import torch

    wanted = max(args.num_gpus, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if device.startswith("cuda") and (count := torch.cuda.device_count()) < wanted:
        raise ConfigError(f"{key} is {device}, and this machine has {count} of the {wanted} GPU(s)")
    has_default_trainer = key == "MODEL.DEVICE" and not args.eval_only
    if device == "cpu" and has_default_trainer and wanted * args.num_machines > 1:
        raise ConfigError(
            "detectron2's DefaultTrainer needs a GPU for each process; use --num-gpus 1"
        )


def train_yacs(args: argparse.Namespace) -> None:
    from writers.examples import detectron2_job as job

    cfg = yacs_config(args)
    names = [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]
    with _set_up(cfg, args, names):
        if args.eval_only:
            return job.evaluate(cfg, args.resume)
        trainer = job.Trainer(cfg)
        trainer.resume_or_load(args.resume)
        trainer.train()


def train_lazy(args: argparse.Namespace) -> None:
    from writers.examples import lazy_job as job

    cfg = lazy_config(args)
    with _set_up(cfg, args, job.dataset_names(cfg)):
        (job.evaluate if args.eval_only else job.train)(cfg, args.resume)


@contextmanager
def _set_up(cfg: Any, args: argparse.Namespace, datasets: list[str]) -> Iterator[None]:
    """The folder, the data, the log and W&B."""
    from detectron2.engine import default_setup
    from detectron2.utils.logger import setup_logger

    from writers.examples import detectron2_job as job

    settings = Settings(cfg)
    folder, datasets = settings.folder(), [*datasets, settings.monitors.DATASET]
    job.join_machine()
    if args.eval_only:
        setup_logger(distributed_rank=get_rank())
        job.prepare_data(datasets, folder)
        yield
        return
    has_checkpoint = os.path.exists(os.path.join(folder, "last_checkpoint"))
    with owned_folder(settings, args.resume and has_checkpoint):
        job.prepare_data(datasets, folder)
        with _left_as_it_is(Path(folder, "config.yaml")):
            default_setup(cfg, args)
        start_named_wandb(settings, args)
        yield
    say_where(settings)


@contextmanager
def _left_as_it_is(file: Path) -> Iterator[None]:
    """detectron2 writes its config over any that is there."""
    content = file.read_bytes() if get_rank() == 0 and file.is_file() else None
    try:
        yield
    finally:
        if content is not None:
            file.write_bytes(content)
