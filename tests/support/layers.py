"""An image's layers, read back from W&B's offline run and from the record."""

import json

import numpy as np

from tests.support.readers import decode, read_tensorboard, wandb_runs
from writers.read.sources import open_source


def wandb_tables(folder):
    """By kind, key and layer: the table of class names that W&B ends up with."""
    found = {}
    for run in wandb_runs(folder):
        for update in (each for config in run.all("config") for each in config.update):
            value = json.loads(update.value_json) if update.key == "_wandb" else {}
            for kind, short in [("mask", "masks"), ("bounding_box", "boxes")]:
                for key, table in value.get(f"{kind}/class_labels", {}).items():
                    names = {int(number): name for number, name in table["value"].items()}
                    found[(short, *key.split("_wandb_delimeter_"))] = names
    return found


def wandb_layers(folder, key):
    """By step and layer: the class name of each pixel, and of each box, as W&B's page has them."""
    tables, found = wandb_tables(folder), {}
    for run in wandb_runs(folder):
        for row in (row for row in run.rows if key in row):
            layers = found[row["iteration"]] = {}
            for name, mask in row[key].get("masks", {}).items():
                numbers = decode((run.files / mask["path"]).read_bytes())
                names = np.vectorize(tables["masks", key, name].__getitem__)(numbers)
                layers.setdefault(name, {}).update(numbers=numbers, names=names)
            for name, boxes in row[key].get("boxes", {}).items():
                data = json.loads((run.files / boxes["path"]).read_bytes())["box_data"]
                named = [
                    (box["class_id"], tables["boxes", key, name][box["class_id"]]) for box in data
                ]
                layers.setdefault(name, {})["boxes"] = named
    return found


def recorded_layers(folder, name):
    events = [event for _, chunk, _ in open_source(folder).standing() for event in chunk.media]
    return {event.step: event.info["layers"] for event in events if event.name == name}


def assert_layers(folder, task, steps, classes, has_wandb=True):
    """The same truth at each step, beside a prediction, in every back end."""
    name = f"predictions/{task}_0"
    recorded, drawn = recorded_layers(folder, name), read_tensorboard(folder).images
    assert list(recorded) == steps == sorted(step for tag, step in drawn if tag == name)
    for layers in recorded.values():
        assert list(layers) == ["truth", "prediction"] and "mask" in layers["prediction"]
        assert layers["truth"] == recorded[steps[0]]["truth"]
    truth = {label for _, label in recorded[steps[0]]["truth"]["mask_labels"]}
    assert truth and truth <= classes
    height, width, _ = drawn[name, steps[0]].shape
    assert width > 1.8 * height
    if has_wandb:
        shown = wandb_layers(folder, name)
        assert list(shown) == steps and "prediction" in shown[steps[0]]
        assert set(shown[steps[0]]["truth"]["names"].flat) - {"background"} == truth
    return truth
