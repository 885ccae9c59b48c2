"""Masks that overlap, and images in the cells of a table."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from tests.support.readers import decode, read_tensorboard
from writers import open_run
from writers.events.media import drawing, overlays
from writers.events.media.image import Image as Picture
from writers.events.media.table import cell_image
from writers.read.sources import open_source


def test_masks_that_overlap_are_kept_as_they_are():
    rng = np.random.default_rng(0)
    for count in [*range(2, 12), 300]:
        masks = np.zeros((count, 20, 30), bool)
        for mask in masks[1:]:  # the first is empty
            y, x = rng.integers(0, 19, 2)
            mask[y : y + rng.integers(1, 20), x : x + rng.integers(1, 20)] = True
        given = {"masks": masks, "scores": rng.random(count)}
        _, info = Picture(np.zeros((20, 30)), masks=given).encode()
        numbers, patches = overlays.mask_numbers(info), overlays.mask_patches(info)
        assert len(info["mask_labels"]) == min(count - 1, 255)
        for number, label in info["mask_labels"]:
            found = numbers == number
            if patch := patches.get(number):
                found[patch.box] = patch.inside
            np.testing.assert_array_equal(found, masks[int(label) - 1])


def test_a_mask_inside_a_better_one_shows_in_a_flat_map_and_a_double_in_a_drawing():
    masks = np.zeros((3, 300, 300), bool)
    masks[0, 10:200, 10:200] = masks[1, 50:80, 50:80] = masks[2, 14:196, 14:196] = True
    layer = {"masks": masks, "scores": [0.9, 0.5, 0.4], "labels": [1, 2, 3]}
    data, info = Picture(np.zeros((300, 300)), masks=layer).encode()
    assert overlays.mask_numbers(info)[[20, 60], [20, 60]].tolist() == [1, 2]
    drawn = drawing.draw(Image.fromarray(decode(data)), info)
    assert drawn.getpixel((100, 14)) == overlays.mask_classes(info)[3].colour


@pytest.mark.parametrize("form", [list, pd.DataFrame])
def test_a_cell_may_be_an_image_which_is_copied_at_the_put(tmp_path, form):
    array = np.full((8, 9, 3), 7, np.uint8)
    layers = {"truth": {"boxes": [[0, 0, 4, 4]], "labels": ["cat"]}}
    cells = [array, Image.fromarray(array), torch.from_numpy(array).permute(2, 0, 1)]
    cells += [{"image": array, "layers": layers}, {"image": "a.png"}, np.ones((1, 2, 3))]
    cells += [{"image": array, "id": 3}]
    with open_run(tmp_path, ["record"]) as run:
        run.put_table("table", form([{"n": n, "cell": each} for n, each in enumerate(cells)]))
        array[:] = 0
    (event,) = open_source(tmp_path).media()
    found = [cell for _, cell in json.loads(event.data)["rows"]]
    assert [decode(cell_image(each)[0]).mean() for each in found[:4]] == [7] * 4
    assert found[3]["layers"]["truth"]["boxes"][0]["label"] == "cat"
    assert all(isinstance(each, str) for each in found[4:])


def test_a_resume_replaces_a_tables_images_in_tensorboard(tmp_path):
    for start, steps in [(0, (0, 1, 2)), (1, (1,))]:
        with open_run(tmp_path, ["record", "tensorboard"], start_iter=start) as run:
            for step in steps:
                run.put_table("table", [{"cell": np.full((8, 8, 3), start, np.uint8)}], step)
                run.step()
    shown = read_tensorboard(tmp_path).images
    assert [image.max() for image in shown.values()] == [0, 1]
