#!/usr/bin/env python
"""Measures this library beside detectron2, mmengine, SummaryWriter and wandb.log, in one run.

``make benchmark`` sets it up. Each measurement has a process of its own. The manual's page on
performance says what each row means.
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


def measure(
    function: str,
    repeats: int = 1,
    folder: str | None = None,
    is_launched: Any = False,
    **arguments: Any,
) -> Result:
    """The median of each figure over `repeats` processes."""
    results = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
            job = json.dumps([function, folder or scratch, arguments, f"{scratch}/result"])
            quiet = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
            command = [sys.executable, __file__, "--job", job]
            if is_launched:
                command = [sys.executable, "-m", "writers.cli", "run", "--", *command]
            if subprocess.call(command, env=os.environ | quiet, stdout=log, stderr=log):
                log.seek(0)
                sys.exit(f"{function} failed:\n{log.read()}")
            results.append(json.loads(Path(scratch, "result").read_text()))
    return medians(results)


def medians(results: list[Result]) -> Result:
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
    rounds = [  # in turns, since a shared machine's speed drifts
        {name: measure(function, library=name, **arguments) for name in libraries}
        for _ in range(repeats)
    ]
    results = {name: medians([each[name] for each in rounds]) for name in libraries}
    return results.pop("ours"), results


def real_step() -> None:
    def share(work: str, value: float, floor: float, error: str = "") -> None:
        verdict = "met" if value <= floor else "MISSED"
        print(f"  {work}: {value:.1%}{error}; floor {floor:.1%} {verdict}", flush=True)

    ways = [("ours", False, 0.05), ("ours", True, 0.03), ("threads", False, 0.05)]
    for library, is_launched, floor in ways * 3:  # in turns
        ours = measure("real_step.step", is_launched=is_launched, library=library, pairs=30)
        print(f"a real step of {duration(ours['bare'])}: {library}{', launched' * is_launched}")
        share("wall time over no logging", ours["wall"] - 1, floor, f" ± {ours['error']:.1%}")
        share("in logging calls", ours["calls"], 0.025)
        share("CPU of the training process's other threads", ours["threads"], 0.1)
        print(f"  CPU of the training process, over no logging: {ours['cpu'] - 1:+.1%}")
        print(f"  CPU of its child processes: {ours['children']:.1%}")
    for library in ("detectron2", "SummaryWriter with wandb.log"):
        peer = measure("real_step.step", library=library, pairs=10)
        wall = f"{peer['wall'] - 1:+.1%} ± {peer['error']:.1%}"
        print(f"  {library}: wall time {wall}, in logging calls {peer['calls']:.1%}", flush=True)
    times = measure("real_step.five_tensors", 3)
    ours, peer = ({"wall": times[name]} for name in ("ours", "detectron2"))
    row("putting five tensors", "wall", ours, {"detectron2": peer}, 1)


def launcher() -> None:
    cost = measure("launcher.cost", 3)
    print(f"writers run: a script starts {duration(cost['start'])} later; floor 300 ms")
    print(
        f"  and ends {duration(cost['end'])} later; its two processes hold {cost['memory']:.0f} MB"
    )
    print(f"  it takes {cost['rate']:.0f} MB of output a second", flush=True)


def profile() -> None:
    for library in (
        "no back end",
        "the record alone",
        "JSON, TensorBoard and the record",
        "W&B alone",
    ):
        part = measure("real_step.step", library=library, pairs=30)
        shares = ", ".join(f"{key} {part[key]:.1%}" for key in ("calls", "waits", "threads"))
        wall = f"{part['wall'] - 1:+.1%} ± {part['error']:.1%}"
        print(f"a real step with {library}: wall time {wall}, {shares}", flush=True)


def scalars() -> None:
    together = compare("speed.scalars", 3, steps=4000)
    row("put_scalars, wall time a value", "wall", *together, 10)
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
    row("every value to W&B, wall time", "wall", ours, {"wandb.log": peer}, 1)
    row("every value to W&B, training thread", "cpu", ours, {"wandb.log": peer})


def media() -> None:
    row("stall for an image and a histogram", "wall", *compare("speed.media_stall", 1), 50)


def imports() -> None:
    modules = ("writers", "detectron2.utils.events", "mmengine.visualization")
    results = {module: measure("speed.importing", module=module) for module in modules}
    row("import writers", "wall", results.pop("writers"), results, 10)
    storage = measure("speed.importing", module="writers; writers.EventStorage")
    row("the same with EventStorage, and so NumPy", "wall", storage, results)


def ranks() -> None:
    ours, peer = (measure("speed.two_ranks", library=name) for name in ("ours", "detectron2"))
    row("two ranks, time in the loop a step", "wall", ours, {"detectron2": peer}, 10)
    flush = measure("speed.ranks_at_period_1")
    print(f"two ranks at period 1, the longest flush: {duration(flush['wall'])}")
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
            for work, options in [*[("read_one", {})] * 2, ("resume", {"steps": steps})]:
                cost = measure(f"scale.{work}", 1, folder, **options)
                print(f"  {work}: {duration(cost['wall'])}, {cost['memory']:+.0f} MB", flush=True)
    theirs = measure("scale.detectron2_memory", steps=1_000_000)["growth"]
    print(f"detectron2, 1,000,000 steps: memory {theirs:+.0f} MB")


def faults() -> None:
    lost = measure("scale.kill_loss", kills=30)
    print(
        f"lost at 30 kills: {duration(lost['median'])} as a rule, {duration(lost['most'])} at most"
    )
    run = measure("scale.stalled", steps=1_000_000)
    print(
        f"a back end that stalls for 1,000,000 steps: memory {run['growth']:+.0f} MB; it has "
        f"caught up after {duration(run['wall'])}, and lacks {run['missing']:.0f} values",
        flush=True,
    )


def memory() -> None:
    for backends, period, steps, has_media in [
        ("json", 1, 40_000, False),
        ("json", 100, 1_500_000, False),
        ("tensorboard", 1000, 1_000_000, False),
        ("record", 1, 200_000, False),
        ("json tensorboard wandb record", 20, 200_000, False),
        ("json tensorboard record", 20, 8000, True),
    ]:
        options: dict[str, Any] = {"period": period, "steps": steps, "has_media": has_media}
        run = measure("scale.memory", backends=backends.split(), **options)
        work = f"{backends}, period {period}, {steps:,} steps{' with media' * has_media}"
        print(f"{work}: {run['growth']:+.0f} MB, to {run['peak']:.0f} MB", flush=True)


def odd_loads() -> None:
    for period in (1, 20):
        run = measure("scale.three_names", period=period)
        print(f"period {period}: {run['bytes']:.1f} bytes a value, read in {duration(run['wall'])}")
    run = measure("scale.changing_names")
    print(f"10,000 new names: {duration(run['first'])} at first, {duration(run['last'])} at last")
    flush = measure("scale.checkpoint_after_histograms")
    print(f"a flush after 1,600 histograms: {duration(flush['wall'])}", flush=True)


def reading() -> None:
    times = measure("scale.read_against_tensorboard", steps=20_000)
    ours, peer = ({"wall": times[key]} for key in ("ours", "theirs"))
    row("read one metric of 20,000 steps", "wall", ours, {"EventAccumulator": peer}, 30)


def sweeps() -> None:
    with tempfile.TemporaryDirectory() as folder:
        both = ["record", "tensorboard"]
        size = measure("sweeps.make", 1, folder, runs=100, steps=20_000, backends=both)
        print(
            f"bytes a value: {size['record']:.1f} in the record, {size['index']:.1f} in its index"
        )
        peer = {"TensorBoard's loader": measure("sweeps.tensorboard", 3, folder)}
        row("one metric of 100 runs", "wall", measure("sweeps.one_metric", 5, folder), peer, 30)
        row("writers runs", "wall", measure("sweeps.command", 5, folder), peer, 30)
        first = measure("viewer.first_curves", 3, folder)
        row("writers view, to the first curves", "wall", first, peer, 10)


def errors() -> None:
    for job in ("shapes", "like_coco"):
        cost = measure(f"errors.{job}")
        print(
            f"error analysis, {job}: {cost['added'] * 1e3:+.2f} ms an image, to "
            f"{duration(cost['plain'])}: {cost['added'] / cost['plain']:+.1%}; "
            f"{duration(cost['background'])} in the background; {cost['bytes'] / 1e6:.2f} MB",
            flush=True,
        )


def viewer() -> None:
    for steps in (2000, 1_000_000):
        cost = measure("viewer.zoom", 3, steps=steps)
        print(f"a zoom in {steps:,} steps: {cost['bytes']:,.0f} bytes, {duration(cost['wall'])}")
    for names in (50, 5000):
        cost = measure("viewer.many_names", names=names)
        times = ", ".join(
            f"{key} {duration(cost[key])}" for key in ("start", "open", "each", "scroll")
        )
        print(f"{names:,} names: {times}; {cost['drawn']:.0f} charts are drawn", flush=True)


def sweep_sizes() -> None:
    for runs, steps in [(10, 20_000), (100, 20_000), (10, 200_000), (1000, 2000)]:
        with tempfile.TemporaryDirectory() as folder:
            measure("sweeps.make", 1, folder, runs=runs, steps=steps, backends=["record"])
            one, table = (
                measure(f"sweeps.{name}", 3, folder) for name in ("one_metric", "command")
            )
            print(
                f"{runs} runs of {steps:,} steps: one metric {duration(one['wall'])}, "
                f"{one['memory']:+.0f} MB; writers runs {duration(table['wall'])}",
                flush=True,
            )
    for steps in (20_000, 200_000):
        cost = measure("sweeps.live", steps=steps)
        print(f"a live run of {steps:,} steps: again in {duration(cost['again'])}", flush=True)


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


def layers() -> None:
    peer = {"SummaryWriter": measure("layers.wide", way="SummaryWriter", series=10_000, steps=10)}
    ours = measure("layers.wide", 3, way="put_vector", series=10_000, steps=2000)
    row("put_vector of 10,000, training thread a value", "thread", ours, peer, 500)
    row("the same, all CPU time", "cpu", ours, peer, 200)
    print(f"  {ours['bytes']:.2f} bytes a value with the index; memory {ours['growth']:+.0f} MB")
    log, put = (
        measure("layers.wide", 3, way=way, series=10_000, steps=1000)
        for way in ("log", "put_scalars")
    )
    row("log of 10,000, training thread a value", "thread", log, {"put_scalars": put} | peer)
    cost = measure("layers.watching")
    shares = [f"{way} {cost[way]:+.1%} ± {cost[f'{way}_error']:.1%}" for way in ("watch", "hand")]
    print(f"a transformer's step of {duration(cost['bare'])}: {', '.join(shares)}; floor +20%")
    for way, series, steps in [("log", 5000, 3000), ("put_vector", 100_000, 1000)]:
        with tempfile.TemporaryDirectory() as folder:
            sizes: dict[str, Any] = {"way": way, "series": series, "steps": steps}
            run = measure("layers.wide", 1, folder, backends=None, **sizes)
            memory = f"memory {run['growth']:+.0f} MB, to {run['peak']:.0f} MB"
            print(f"{series:,} series by {way}, {steps:,} steps: {memory}")
            print(f"  one series: {duration(measure('layers.one_series', 3, folder)['wall'])}")
            for name in ("show", "explain"):
                print(
                    f"  {name}: {duration(measure('layers.command', 3, folder, name=name)['wall'])}"
                )
            again = measure("layers.resume", 1, folder, series=series, step=steps - 10)
            print(f"  a resume of ten steps: {duration(again['wall'])}")
            fork = measure("layers.fork", 1, folder, step=steps - 10)
            print(
                f"  a fork: {duration(fork['wall'])}, and {fork['own']:.1f} MB of its own",
                flush=True,
            )


def buckets() -> None:
    ways = [("ours", 0.1), ("ours", 0.002), ("ours as one", 0.1), ("SummaryWriter", 0.1)]
    for library, step_s in ways:
        run = measure("buckets.writing", library=library, step_s=step_s)
        print(
            f"{library}, {run['steps']:,.0f} steps in two minutes: {run['requests']:.0f} requests; "
            f"{run['sent'] / 1e6:.2f} MB sent, {run['stored'] / 1e6:.2f} stored "
            f"({run['sent'] / run['stored']:.2f}x; at most 1.5x), {run['local'] / 1e6:.2f} on "
            f"disk; the longest step's logging {duration(run['longest'])}",
            flush=True,
        )
    lost = measure("buckets.vanishing", jobs=12)
    print(f"lost with 12 machines: {duration(lost['median'])}, at most {duration(lost['most'])}")
    cost = measure("buckets.reading", runs=100, steps=20_000)
    for way in ("cold", "warm", "whole"):
        print(
            f"one metric of 100 runs, {way}: {duration(cost[way])}, "
            f"{cost[f'{way}_requests']:.0f} requests, {cost[f'{way}_received'] / 1e6:.2f} MB "
            f"for its own {cost['own'] / 1e6:.2f}",
            flush=True,
        )


def failures() -> None:
    """These seeds were kept aside until the method was fixed."""
    for job, seeds in [("transformer", range(100, 105)), ("mask_rcnn", range(100, 102))]:
        for kind in ("rate", "batch", "overflow", "dead", "nan_rank", "slow_rank", "healthy"):
            found = measure("failures.trials", job=job, kind=kind, seeds=list(seeds))
            said = f"first in {found['top1']}, in the first three in {found['top3']}"
            said = f"something stands out in {found['any']}" if kind == "healthy" else said
            print(f"{job}, {kind}: of {found['trials']}, {said}", flush=True)


def main() -> None:
    speed = (real_step, profile, launcher, step, scalars, every_value, media, imports, ranks)
    scale = (reading, sweeps, sweep_sizes, viewer, long_runs, faults, buckets, memory, odd_loads)
    parts = {part.__name__: part for part in (*speed, *scale, errors, layers, alerts, failures)}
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
