"""Any LazyConfig that is laid out as detectron2's own are, trained with `attach`."""

from typing import Any

from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, instantiate
from detectron2.engine import AMPTrainer, SimpleTrainer, create_ddp_model, hooks
from detectron2.evaluation import inference_on_dataset, print_csv_format
from detectron2.utils import comm
from omegaconf import OmegaConf

from writers.checks import ConfigError
from writers.config.settings import Settings
from writers.detectron2.trainer.errors.switch import analysing_errors
from writers.engine.evaluations import keep_evaluation
from writers.examples.detectron2_job import load_for_evaluation
from writers.integrations.detectron2 import attach
from writers.notices import describe, logger

_OF_TRAIN = ["output_dir", "max_iter", "device", "checkpointer", "eval_period"]
_NEEDED = ["model", "optimizer", "lr_multiplier", "dataloader.train"]
_NEEDED += [f"train.{key}" for key in _OF_TRAIN]
_USED = [*_OF_TRAIN, "init_checkpoint", "amp", "ddp", "log_period"]
_USED += ["seed", "cudnn_benchmark", "float32_precision"]  # by `default_setup`
_OURS = ("writers", "wandb")


def read_config(file: str, overrides: list[str]) -> Any:
    """An override must name a key that the config has, or one of ours, so a typo is noticed."""
    try:
        cfg = LazyConfig.load(file)
    except Exception as error:
        raise ConfigError(f"cannot load {file}: {describe(error.__cause__ or error)}") from None
    for word in overrides:
        key, equals, _ = word.partition("=")
        if not equals:
            raise ConfigError(f"{word} has no value; a LazyConfig takes key=value")
        section, _, name = key.rpartition(".")
        parent = OmegaConf.select(cfg, section) if section else cfg
        is_known = OmegaConf.is_list(parent) or (
            OmegaConf.is_dict(parent) and (name in parent.keys() or "_target_" in parent)  # noqa: SIM118
        )
        if not (is_known or key == "train.seed" or key.partition(".")[0].lower() in _OURS):
            raise ConfigError(f"{key} is not a key of {file}")
        try:
            LazyConfig.apply_overrides(cfg, [word])
        except Exception as error:
            cause = str(error).splitlines()[0]
            raise ConfigError(f"cannot apply {word}: {cause}. A list is written [a,b]") from None
    if missing := [key for key in _NEEDED if OmegaConf.select(cfg, key) is None]:
        raise ConfigError(f"{file} has no {', '.join(missing)}")
    return cfg


def dataset_names(cfg: Any) -> list[str]:
    found = [
        OmegaConf.select(cfg, f"dataloader.{part}.dataset.names") for part in ("train", "test")
    ]
    return [name for each in found if each for name in ([each] if isinstance(each, str) else each)]


def train(cfg: Any, resume: bool) -> None:
    options = cfg.train
    if unused := [f"train.{key}" for key in options if key not in _USED]:
        logger.warning(
            f"This script makes no use of {', '.join(unused)}. If the project's own script does, "
            "run that, with attach(trainer, cfg)."
        )
    model = instantiate(cfg.model).to(options.device)
    cfg.optimizer.params.model = model
    optimizer = instantiate(cfg.optimizer)
    on_the_host = {"device_ids": None} if options.device == "cpu" else {}
    model = create_ddp_model(model, **dict(options.get("ddp", {})) | on_the_host)
    kind = AMPTrainer if OmegaConf.select(options, "amp.enabled") else SimpleTrainer
    trainer = attach(kind(model, instantiate(cfg.dataloader.train), optimizer), cfg)
    checkpointer = DetectionCheckpointer(model, options.output_dir, trainer=trainer)
    saver = hooks.PeriodicCheckpointer(checkpointer, **options.checkpointer)
    trainer.register_hooks(
        [
            hooks.IterationTimer(),
            hooks.LRScheduler(scheduler=instantiate(cfg.lr_multiplier)),
            hooks.EvalHook(options.eval_period, lambda: _test(cfg, model)),
            saver if comm.is_main_process() else None,
        ]
    )
    goes_on = resume and checkpointer.has_checkpoint()
    checkpointer.resume_or_load(options.init_checkpoint, resume=resume)
    trainer.train(trainer.iter + 1 if goes_on else 0, options.max_iter)


def evaluate(cfg: Any, resume: bool) -> None:
    model = instantiate(cfg.model).to(cfg.train.device)
    loaded = load_for_evaluation(model, cfg.train.output_dir, cfg.train.init_checkpoint, resume)
    with analysing_errors(Settings(cfg)):
        keep_evaluation(cfg, _test(cfg, model), *loaded)


def _test(cfg: Any, model: Any) -> Any:
    if "evaluator" not in cfg.dataloader:
        return {}
    loader, evaluator = instantiate(cfg.dataloader.test), instantiate(cfg.dataloader.evaluator)
    print_csv_format(results := inference_on_dataset(model, loader, evaluator))
    return results
