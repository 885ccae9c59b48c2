"""A seeded script of calls, for the real ``wandb`` and for ours."""

import datetime
import random
import re
import wave
from argparse import Namespace
from pathlib import Path

import numpy as np
import PIL.Image
import torch
import wandb as client

NAMES = ["loss", "val/acc", "epoch", "iteration", "lr", "a b", "é"]


def _number(rng):
    x = rng.uniform(-9, 9)
    forms = [x, int(x), x > 0, float("nan"), float("inf"), 2**60, np.float32(x), np.int64(x)]
    return rng.choice([*forms, torch.tensor(x), torch.tensor([int(x)]), np.array(x), x, x, x])


def _picture(rng, shape=(6, 5, 3)):
    return np.random.default_rng(rng.randrange(99)).integers(0, 255, shape, np.uint8)


def _sound():
    with wave.open("sound.wav", "wb") as file:
        file.setparams((1, 2, 8000, 4, "NONE", ""))
        file.writeframes(bytes(8))
    return "sound.wav"


def _file(name, rng):
    """The next call writes over it, as scripts do."""
    PIL.Image.fromarray(_picture(rng)).save(name, "GIF" if name[-3:] == "mp4" else None)
    return name


def _other(rng, wandb, with_artifacts):
    box = {"position": {"minX": 0.1, "maxX": 0.5, "minY": 0, "maxY": 1}, "class_id": 1}
    layers = {
        "masks": {"truth": {"mask_data": _picture(rng, (6, 5)) % 3, "class_labels": {1: "cat"}}},
        "boxes": {"guess": {"box_data": [box], "class_labels": {1: "cat"}}},
    }
    makers = {
        "text": lambda: rng.choice(["warm", "", None, datetime.date(2020, 1, 2)]),
        "list": lambda: rng.choice([[1, 2.5], (), ["a", None], np.arange(3), [{"a": 1}]]),
        "nested": lambda: {"x": _number(rng), "in": {"y": rng.random()}},
        "array": lambda: rng.choice([np.arange(40.0), torch.arange(50.0), _picture(rng)]),
        "histogram": lambda: wandb.Histogram(np.arange(rng.randrange(2, 9)), num_bins=4),
        "binned": lambda: wandb.Histogram(np_histogram=([1, 2], [0, 1, rng.randrange(2, 9)])),
        "image": lambda: wandb.Image(_picture(rng), caption=rng.choice([None, "c"])),
        "grey": lambda: wandb.Image(_picture(rng, (4, 4)) / rng.choice([1, 255])),
        "images": lambda: [wandb.Image(_picture(rng)) for _ in range(2)],
        "path": lambda: wandb.Image(_file("picture.png", rng)),
        "layers": lambda: wandb.Image(_picture(rng), **layers),
        "table": lambda: wandb.Table(["a", "b"], [[rng.random(), "x"], [2, "y"]]),
        "gallery": lambda: wandb.Table(["n", "image"], [[1, wandb.Image(_picture(rng))]]),
        "sound": lambda: wandb.Audio(_sound(), 8000, "hush"),
        "gif": lambda: wandb.Video(_file("a.gif", rng)),
        "video": lambda: wandb.Video(_file("a.mp4", rng)),
        "page": lambda: wandb.Html(f"<b>{rng.random()}</b>"),
        "cloud": lambda: wandb.Object3D(np.ones((2, 3))),
        "chart": lambda: wandb.plot.line(wandb.Table(["x", "y"], [[1, rng.random()]]), "x", "y"),
    }
    tables = () if with_artifacts else ("table", "gallery", "chart")
    name = rng.choice([each for each in makers if each not in tables])
    return {name: makers[name]()}


def _mistake(rng, wandb, run):
    mistakes = [
        lambda: run.log([1]),
        lambda: run.log({1: 2}),
        lambda: run.log({"loss": 1, "odd": object()}),
        lambda: run.log({"loss": 1}, step=2.5),
        lambda: run.log({"loss": 1}, step="3"),
        lambda: run.define_metric("a*b"),
        lambda: run.define_metric("a", summary="most"),
        lambda: run.alert("title", "text", level="LOUD"),
        lambda: run.config.update({"lr": rng.random()}),
        lambda: run.summary["absent"],
        lambda: wandb.Image("absent.png"),
        lambda: wandb.Image(np.zeros((2, 3, 4, 5, 6))),
        lambda: wandb.Audio(np.zeros(8)),
        lambda: wandb.Histogram([1, 2], num_bins=1000),
        lambda: wandb.Table(["a"], [[1, 2]]),
    ]
    return rng.choice(mistakes)()


def _call(rng, wandb, run, state):
    draw, name = rng.random(), rng.choice(NAMES)
    if draw < 0.6:
        values = {each: _number(rng) for each in rng.sample(NAMES, rng.randrange(4))}
        values |= _other(rng, wandb, state.with_artifacts) if rng.random() < 0.5 else {}
        state.step += rng.choice([0, 1, 1, 5, -2])
        step = max(state.step, 0) if rng.random() < state.gives_steps else None
        rng.choice([wandb, run]).log(
            values, step=step, commit=rng.choice([None] * 4 + [True, False])
        )
        for each in values.values():  # the script goes on to use its arrays
            if isinstance(each, np.ndarray | torch.Tensor):
                each *= 0
    elif draw < 0.67:
        options = rng.choice([{"step_metric": "epoch"}, {"summary": "max"}, {"hidden": True}])
        return wandb.define_metric(rng.choice(["loss", "val/*", "lr"]), **options).name
    elif draw < 0.72:
        wandb.config.update({name: rng.choice([1, "x", [1], {"a": 2}])}, allow_val_change=True)
        return dict(wandb.config)
    elif draw < 0.78:
        wandb.summary[rng.choice([name, "best"])] = rng.choice([rng.random(), "x", {"a": 1}])
    elif draw < 0.84:
        return plain({key: run.summary.get(key) for key in run.summary.keys()})  # noqa: SIM118
    elif draw < 0.9:
        return wandb.run and run.step  # after the end, that waits 30 s
    else:
        _mistake(rng, wandb, run)


def plain(value):
    """Less what differs between any two runs: times, and the random parts of names."""
    if isinstance(value, dict):
        unsteady = ("_timestamp", "_runtime", "_wandb", "artifact_path", "_latest_artifact_path")
        kept = {key: each for key, each in value.items() if key not in unsteady}
        return {key: plain(kept[key]) for key in sorted(kept)}
    return [plain(each) for each in value] if isinstance(value, list) else repr(value)


def play(wandb, seed, count=40, with_artifacts=True, **options):
    """Returns the run's id, and what each call has returned or raised."""
    rng, outcomes = random.Random(seed), []
    config = rng.choice([{"lr": 0.1, "WANDB": True, "net": {"depth": 2}}, Namespace(lr=0.1), None])
    own = rng.choice([{}, {"tags": ["t"], "group": "g"}, {"settings": wandb.Settings(quiet=True)}])
    run = wandb.init(project="test", config=config, **own | options)
    state = Namespace(step=0, gives_steps=rng.choice([0, 0.5, 1]), with_artifacts=with_artifacts)
    outcomes.append((type(run), run is client.run, run.resumed, run.tags, run.group))
    for number in range(count + 3):
        if number == count:
            rng.choice([wandb, run]).finish(exit_code=rng.choice([None, 0, 3]))
        try:
            outcomes.append(_call(random.Random(rng.random()), wandb, run, state))
        except Exception as error:
            outcomes.append((type(error), re.sub(run.id, "", str(error))))
    return run.id, outcomes


def in_folder(folder, monkeypatch):
    Path(folder).mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    return {"dir": str(folder)}


def spare_the_server(monkeypatch):
    """For a table, an old client asks its server's version even offline, and tries for a week."""
    monkeypatch.setattr(client.util, "_get_max_cli_version", lambda: None, raising=False)
