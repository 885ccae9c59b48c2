"""Real failures, caused in real training, and whether `explain` finds each one's cause.

A trial trains with `watch` on, and causes one failure at a random step, in a random layer or rank.
`explain` is told nothing. A row names the cause if it is of that layer or rank, at that step or
within the next 15. For a corrupt batch it must be of that very step, and of the input, the first
layer or the loss.
"""

import math
import os
import random
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

import writers
from benchmarks.transformer import VOCABULARY, Job

Result = dict[str, float]

_ROOT = Path(__file__).parents[2]


class _Transformer:
    steps, first_layers = 260, ("tokens",)

    def __init__(self, seed: int, rank: int, folder: str) -> None:
        self._job = job = Job(seed, width=48, layers=3, batch=8, length=24)
        self.model, self.optimizer = job.model, job.optimizer
        torch.manual_seed(seed + 1000 * rank)

    def losses(self, model: Any, is_corrupt: bool) -> dict[str, torch.Tensor]:
        batch, self._job.model = self._job.batch(), model
        return {
            "loss": self._job.loss(torch.randint_like(batch, VOCABULARY) if is_corrupt else batch)
        }

    def layers(self, can_die: bool) -> list[str]:
        found = [name for name, each in self.model.named_modules() if isinstance(each, nn.Linear)]
        return [name for name in found if name.endswith("up")] if can_die else found


class _MaskRCNN:
    steps, first_layers = 130, ("backbone.bottom_up.stem",)

    def __init__(self, seed: int, rank: int, folder: str) -> None:
        from detectron2 import config, data, modeling, utils

        from writers.examples.detectron2_job import prepare_data

        cfg = writers.add_writers_config(config.get_cfg())
        cfg.merge_from_file(str(_ROOT / "configs/mask_rcnn_shapes.yaml"))
        cfg.VIS_PERIOD = 0
        prepare_data(cfg.DATASETS.TRAIN, f"{folder}/data")
        utils.env.seed_all_rng(seed)
        self.model = modeling.build_model(cfg)
        groups = [{"params": [each]} for each in self.model.parameters()]
        self.optimizer = torch.optim.SGD(groups, cfg.SOLVER.BASE_LR, 0.9, weight_decay=1e-4)
        cfg.SOLVER.IMS_PER_BATCH *= utils.comm.get_world_size()
        self._batches = iter(data.build_detection_train_loader(cfg))
        self._storage = utils.events.EventStorage().__enter__()

    def losses(self, model: Any, is_corrupt: bool) -> dict[str, torch.Tensor]:
        batch = next(self._batches)
        for each in batch if is_corrupt else ():  # 16-bit pictures among the 8-bit ones
            each["image"] = each["image"].float() * 257
        losses = model(batch)
        return losses | {"total_loss": sum(losses.values())}

    def layers(self, can_die: bool) -> list[str]:
        if can_die:  # a ReLU follows each
            return [
                "roi_heads.box_head.fc1",
                "roi_heads.mask_head.mask_fcn1",
                "proposal_generator.rpn_head.conv",
            ]
        kinds = (nn.Conv2d, nn.Linear)
        found = [name for name, each in self.model.named_modules() if isinstance(each, kinds)]
        return [name for name in found if not name.endswith(("output3", "output4", "output5"))]


_JOBS: dict[str, Any] = {"transformer": _Transformer, "mask_rcnn": _MaskRCNN}


def _train(rank: int, folder: str, job_name: str, kind: str, seed: int, ranks: int) -> None:
    torch.set_num_threads(1)
    if ranks > 1:
        torch.distributed.init_process_group(
            "gloo", f"file://{folder}/store", rank=rank, world_size=ranks
        )
    job, chance = _JOBS[job_name](seed, rank, folder), random.Random(f"{kind}{seed}")
    onset = chance.randrange(job.steps // 2, job.steps - 30)
    name, is_culprit = chance.choice(job.layers(kind == "dead")), rank == chance.randrange(ranks)
    layer = job.model.get_submodule(name)
    model = (
        nn.parallel.DistributedDataParallel(job.model, broadcast_buffers=False)
        if ranks > 1
        else job.model
    )
    if is_culprit:
        Path(folder, "truth").write_text(f"{name} {onset} {rank}")
    is_half, step_s = kind == "overflow" or (kind == "healthy" and seed % 2), 0.0
    scaler, step = torch.amp.GradScaler("cpu", 1024, enabled=bool(is_half)), 0

    def spoil(module: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor | None:
        """As a faulty device would."""
        return output * math.nan if kind == "nan_rank" and is_culprit and step == onset else None

    layer.register_forward_hook(spoil)
    for each in job.model.modules() if is_half else ():  # a CPU's own halves take ten times as long
        if isinstance(each, nn.Linear | nn.Conv2d):
            each.register_forward_hook(lambda _, __, output: output.half().float())
    with writers.open_run(f"{folder}/run", ["record"]) as run:
        run.watch(model)
        for step in range(job.steps if kind == "healthy" else onset + 30):
            began = time.perf_counter()
            _set_rates(job, step, layer, 100 if kind == "rate" and step >= onset else 1)
            with torch.no_grad():
                if kind == "overflow" and step >= onset:  # its weights run away
                    layer.weight *= 4
                if kind == "dead" and step == onset:
                    layer.bias -= 100
            if kind == "slow_rank" and is_culprit and step >= onset:
                time.sleep(step_s)
            losses = job.losses(model, kind == "batch" and step == onset)
            job.optimizer.zero_grad()
            scaler.scale([*losses.values()][-1]).backward()
            scaler.step(job.optimizer)
            scaler.update()
            run.log(losses, step)
            step_s = step_s if step >= onset else time.perf_counter() - began


def _set_rates(job: Any, step: int, layer: nn.Module, factor: float) -> None:
    """A warm-up, and then a cosine."""
    share = min((step + 1) / 20, 1) * (1 + math.cos(math.pi * step / job.steps)) / 2
    own = {id(each) for each in layer.parameters(recurse=False)}
    for group in job.optimizer.param_groups:
        rate = group.setdefault("initial_lr", group["lr"]) * share
        group["lr"] = rate * (factor if id(group["params"][0]) in own else 1)


def _in_a_process(*arguments: Any) -> None:
    """Training may crash: Mask R-CNN raises for boxes that aren't finite."""
    try:
        _train(*arguments)
    except Exception:
        traceback.print_exc()
    os._exit(0)


def cause(folder: str, job: str, kind: str, seed: int) -> None:
    """Trains into ``folder/run``."""
    ranks, context = 2 if kind.endswith("_rank") else 1, torch.multiprocessing.get_context("fork")
    Path(folder).mkdir(parents=True, exist_ok=True)
    jobs = [
        context.Process(target=_in_a_process, args=(r, folder, job, kind, seed, ranks))
        for r in range(ranks)
    ]
    for each in jobs:
        each.start()
    for each in jobs:
        each.join()


def _is_the_cause(folder: str, job: str, kind: str) -> Callable[[str, int], bool]:
    layer, onset, rank = Path(folder, "truth").read_text().split()

    def is_of(name: str, layers: tuple[str, ...]) -> bool:
        own = name.removeprefix("norm/").partition("/")[2] + "."
        return name.startswith("norm/") and own.startswith(tuple(f"{each}." for each in layers))

    def is_it(name: str, step: int) -> bool:
        if kind == "batch":
            is_first = is_of(name, ("model_input", *_JOBS[job].first_layers)) or "loss" in name
            return step == int(onset) and is_first
        is_there = (
            name.endswith(f"/rank{rank}") if kind.endswith("_rank") else is_of(name, (layer,))
        )
        return is_there and 0 <= step - int(onset) <= 15

    return is_it


def judge(folder: str, job: str, kind: str) -> Result:
    """`place` counts from 1, and is infinite if no row names the cause."""
    table = writers.read_run(f"{folder}/run").explain()
    rows: Iterator[bool] = map(_is_the_cause(folder, job, kind), table["name"], table["step"])
    place = next((place for place, is_it in enumerate(rows, 1) if is_it), math.inf)
    return {"place": place, "rows": len(table)}


def trials(folder: str, job: str, kind: str, seeds: list[int]) -> Result:
    """How many there are, name the cause first, name it in the first three, and name anything."""
    __import__("torch._dynamo" if job == "transformer" else "detectron2.modeling")  # once for all
    for seed in seeds:
        cause(f"{folder}/{seed}", job, kind, seed)
    found = [judge(f"{folder}/{seed}", job, kind) for seed in seeds]
    counts = {f"top{n}": sum(each["place"] <= n for each in found) for n in (1, 3)}
    return counts | {"trials": len(found), "any": sum(each["rows"] > 0 for each in found)}
