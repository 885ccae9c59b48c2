"""Layers on an image: each class keeps its id, its name and its colour."""

import numpy as np
import pytest
import torch

from tests.support.devices import on_device
from tests.support.layers import recorded_layers, wandb_layers
from tests.support.readers import read_tensorboard
from writers import EventStorage, open_run

pytestmark = pytest.mark.libraries

BLACK = np.zeros((3, 8, 8), np.uint8)
BACKENDS = ["tensorboard", "wandb", "record"]
TOP = np.arange(64).reshape(1, 8, 8) < 32


def test_truth_and_prediction_reach_every_back_end(tmp_path, warnings):
    classes = np.repeat([0, 1, 2, 255], 16).reshape(8, 8)
    found = {"boxes": on_device([[0.0, 0, 8, 4]]), "masks": on_device(TOP)}
    found |= {"labels": on_device([2]), "scores": on_device([0.75])}
    with open_run(tmp_path, BACKENDS) as run:
        layers = {"truth": {"masks": classes}, "prediction": found}
        run.put_image("a", BLACK, layers=layers, class_names=["wall", "cat", "dog"])
        classes[:] = 1
    shown = wandb_layers(tmp_path, "a")[0]
    assert list(shown["truth"]["names"][::2, 0]) == ["wall", "cat", "dog", "background"]
    assert list(shown["truth"]["numbers"][::2, 0]) == [0, 1, 2, 255]
    assert shown["prediction"]["boxes"] == [(2, "dog")]
    assert list(shown["prediction"]["numbers"][::4, 0]) == [2, 255]
    (box,) = recorded_layers(tmp_path, "a")[0]["prediction"]["boxes"]
    assert box == {"corners": [0, 0, 8, 4], "label": "dog", "id": 2, "score": 0.75}
    sheet = read_tensorboard(tmp_path).images["a", 0][16:]
    wall, cat, dog, ignored = (tuple(sheet[row, 20]) for row in (32, 96, 160, 224))
    assert len({wall, cat, dog, ignored}) == 4 and ignored == (0, 0, 0)
    assert tuple(sheet[64, 400]) == dog and not warnings


@pytest.mark.parametrize("is_a_layer", [False, True])
def test_a_class_keeps_its_id_and_colour_through_a_resume(tmp_path, is_a_layer):
    for step, labels in enumerate([["cat"], ["dog", "cat"], ["dog"], ["bird", "cat"]]):
        masks = np.concatenate([TOP, ~TOP])[: len(labels)]
        layer = {"masks": masks, "labels": labels, "boxes": [[0, 0, 0, 0]] * len(labels)}
        options = {"layers": {"a": layer}} if is_a_layer else {"masks": layer, "boxes": layer}
        with open_run(tmp_path, BACKENDS, start_iter=step) as run:
            run.put_image("a", BLACK, **options)
    shown = {step: next(iter(each.values())) for step, each in wandb_layers(tmp_path, "a").items()}
    assert [shown[step]["names"][0, 0] for step in range(4)] == ["cat", "dog", "dog", "bird"]
    assert shown[0]["numbers"][0, 0] == shown[1]["numbers"][7, 0] == shown[3]["numbers"][7, 0]
    drawn = [image for _, image in sorted(read_tensorboard(tmp_path).images.items())]
    if is_a_layer:
        top, bottom = ([tuple(image[row, 200]) for image in drawn] for row in (100, 240))
        assert top[0] == bottom[1] == bottom[3] != top[1] == top[2]


MAP = np.repeat([0, 1, 7, 255], 16).reshape(8, 8)
NAMES = {0: "wall", 1: "cat", 7: "dog"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"masks": MAP}, "background 1 7 background"),
        ({"masks": TOP.astype(np.uint8) * 255}, "255 255 background background"),
        ({"masks": TOP, "class_names": NAMES}, "1 1 background background"),
        ({"masks": torch.tensor(MAP)[None], "class_names": NAMES}, "wall cat dog background"),
        ({"masks": {"masks": MAP[None], "labels": NAMES}}, "wall cat dog background"),
        ({"masks": {"masks": MAP, "labels": ["background", "cat"]}}, "background cat 7 background"),
        ({"masks": MAP, "class_names": {255: "sky"}}, "background 1 7 sky"),
        ({"masks": MAP, "class_names": NAMES, "ignore_label": 7}, "wall cat background 255"),
        ({"masks": np.where(MAP == 7, 900, -MAP)}, "background background 900 background"),
        (
            {"masks": {"masks": TOP, "labels": [0]}, "class_names": NAMES},
            "wall wall " + "background " * 2,
        ),
    ],
)
def test_each_form_of_labels_is_shown_as_meant(tmp_path, options, expected):
    with open_run(tmp_path, ["wandb"]) as run:
        run.put_image("a", BLACK, **options)
    assert list(wandb_layers(tmp_path, "a")[0]["masks"]["names"][::2, 0]) == expected.split()


def test_names_that_differ_are_drawn_differently(tmp_path):
    names = ["猫", "狗", "é", "ß", "кот", "пёс"]
    with open_run(tmp_path, ["tensorboard"]) as run:
        for name in names:
            run.put_image(name, BLACK, layers={name: {"masks": TOP}})
    assert len({image.tobytes() for image in read_tensorboard(tmp_path).images.values()}) == 6


def test_more_classes_than_a_mask_of_wandbs_holds(tmp_path, warnings):
    with open_run(tmp_path, ["wandb"]) as run:
        for step in range(5):
            run.put_image("a", BLACK, masks=1000 + 64 * step + np.arange(64).reshape(8, 8))
            run.step()
    shown = wandb_layers(tmp_path, "a")
    assert shown[0]["masks"]["names"][0, 1] == "1001"
    assert shown[4]["masks"]["names"][7, 7] == "(other classes)"
    assert len(warnings) == 1 and "shows the rest as one" in warnings[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"layers": [{"masks": MAP}]}, "layers must be a dict by name"),
        ({"layers": {"truth": {"mask": MAP}}}, "in the layer 'truth'.*Did you mean masks"),
        ({"layers": {"truth": {"labels": [1]}}}, "neither boxes nor masks"),
        ({"layers": {"a": {"boxes": [[0, 0, 1, 1]], "labels": NAMES}}}, "goes in class_names"),
        ({"layers": {"a": {"boxes": [[0, 0, 1, 1]], "labels": [1, 2]}}}, "needs 1 labels"),
        ({"masks": MAP, "class_names": {"cat": 1}}, "from ids to names"),
        ({"masks": MAP, "class_names": "cat"}, "a list of names"),
    ],
)
def test_a_wrong_layer_is_refused(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        EventStorage().put_image("a", BLACK, **options)
