#!/usr/bin/env python
"""Measures this library beside detectron2, mmengine, SummaryWriter and wandb.log, in one run.

``make benchmark`` sets it up. Each measurement has a process of its own. docs/performance.md says
what each row means.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Result = dict[str, float]


def measure(function: str, repeats: int = 1, folder: str | None = None, **arguments: Any) -> Result:
    """The median of each figure over `repeats` processes."""
    results = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
            job = json.dumps([function, folder or scratch, arguments, f"{scratch}/result"])
            quiet = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
            command = [sys.executable, __file__, "--job", job]
            if subprocess.call(command, env=os.environ | quiet, stdout=log, stderr=log):
                log.seek(0)
                sys.exit(f"{function} failed:\n{log.read()}")
            results.append(json.loads(Path(scratch, "result").read_text()))
    return {key: statistics.median(each[key] for each in results) for key in results[0]}


def duration(seconds: float) -> str:
    unit, scale = next(
        (u, s) for u, s in [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)] if seconds >= s
    )
    return f"{seconds / (scale or 1e-9):.3g} {unit}"


def row(work: str, key: str, ours: Result, peers: dict[str, Result], floor: float = 0) -> None:
    """The floor is a ratio to the first peer."""
    ratios = [peer[key] / ours[key] for peer in peers.values()]
    against = ", ".join(f"{ratio:.3g}x {name}" for name, ratio in zip(peers, ratios, strict=True))
    verdict = f"; floor {floor:g}x {'met' if ratios[0] >= floor else 'MISSED'}" if floor else ""
    print(f"{work}: {duration(ours[key])}; {against}{verdict}", flush=True)


def compare(function: str, repeats: int, **arguments: Any) -> tuple[Result, dict[str, Result]]:
    libraries = ("ours", "detectron2", "mmengine")
    results = {name: measure(function, repeats, library=name, **arguments) for name in libraries}
    return results.pop("ours"), results


def scalars() -> None:
    together = compare("speed.scalars", 3, steps=4000)
    row("put_scalars, wall time a value", "wall", *together, 5)
    row("put_scalars, training thread a value", "cpu", *together, 10)
    row(
        "put_scalar, training thread a value",
        "cpu",
        *compare("speed.scalars", 3, steps=4000, singly=True),
        3,
    )
    wide = measure("speed.scalars", 3, library="ours", steps=400, names=5000)
    row("5,000 names, wall time a value", "wall", wide, {"ours with 50": together[0]})


def every_value() -> None:
    ours = measure("speed.every_value", 3, library="tensorboard", steps=4000)
    peer = measure("speed.every_value", library="SummaryWriter", steps=4000)
    row("every value to TensorBoard, wall time", "wall", ours, {"SummaryWriter": peer}, 30)
    ours, peer = (
        measure("speed.every_value", library=name, steps=2000) for name in ("wandb", "wandb.log")
    )
    row("every value to W&B, wall time", "wall", ours, {"wandb.log": peer})
    row("every value to W&B, training thread", "cpu", ours, {"wandb.log": peer})


def media() -> None:
    row("stall for an image and a histogram", "wall", *compare("speed.media_stall", 1), 50)


def imports() -> None:
    modules = ("writers", "detectron2.utils.events", "mmengine.visualization")
    results = {module: measure("speed.importing", module=module) for module in modules}
    row("import", "wall", results.pop("writers"), results, 5)


def ranks() -> None:
    ours, peer = (measure("speed.two_ranks", library=name) for name in ("ours", "detectron2"))
    row("two ranks, time in the loop a step", "wall", ours, {"detectron2": peer}, 10)
    load = measure("speed.many_ranks")
    print(f"1,024 ranks, rank 0 a period: {duration(load['wall'])}, {duration(load['cpu'])} of CPU")


def step() -> None:
    import torch

    for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
        result = measure("speed.training_step", device=device)
        cost = f"{result['ratio'] - 1:+.1%} ± {result['error']:.1%}"
        verdict = "met" if result["ratio"] <= 1.03 else "MISSED"
        print(f"a {duration(result['bare'])} step on {device}: {cost}; floor +3% {verdict}")
        print(f"  in logging calls: {duration(result['calls'])} a step", flush=True)
        if "item" in result:
            print(f"  ours {duration(result['ours'])}, with .item() {duration(result['item'])}")


def long_runs() -> None:
    for steps in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            run = measure("scale.long_run", folder=folder, steps=steps)
            print(
                f"{steps:,} steps: memory {run['growth']:+.0f} MB, {run['bytes']:.1f} bytes a value"
            )
            for work, options in [("read_one", {}), ("resume", {"steps": steps})]:
                cost = measure(f"scale.{work}", 1, folder, **options)
                print(f"  {work}: {duration(cost['wall'])}, {cost['memory']:+.0f} MB", flush=True)
    theirs = measure("scale.detectron2_memory", steps=1_000_000)["growth"]
    print(f"detectron2, 1,000,000 steps: memory {theirs:+.0f} MB")


def reading() -> None:
    times = measure("scale.read_against_tensorboard", steps=20_000)
    ours, peer = ({"wall": times[key]} for key in ("ours", "theirs"))
    row("read one metric of 20,000 steps", "wall", ours, {"EventAccumulator": peer}, 30)


def alerts() -> None:
    for config, steps in [("digits.yaml", 600), ("mask_rcnn_shapes.yaml", 100)]:
        runs = [
            measure("alerts.spikes", config=config, steps=steps, seed=seed) for seed in (1, 2, 3)
        ]
        false = sum(run.pop("false") for run in runs)
        misses = [f"{size}x {statistics.mean(run[size] for run in runs):.0%}" for size in runs[0]]
        print(
            f"{config}: {false:.0f} false alarms in {3 * steps} steps; missed {', '.join(misses)}"
        )


def main() -> None:
    parts = {
        p.__name__: p
        for p in (scalars, every_value, media, imports, ranks, step, reading, long_runs, alerts)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        function, folder, arguments, result = json.loads(args.job)
        module, name = function.split(".")
        run = getattr(importlib.import_module(f"benchmarks.{module}"), name)
        Path(result).write_text(json.dumps(run(folder, **arguments)))
        return
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(parts)}")
    for name in args.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
