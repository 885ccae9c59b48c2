"""Runs with the tables of an error analysis, made without detectron2."""

import numpy as np

from writers import open_run
from writers.events.media import computed
from writers.events.media.image import Image
from writers.events.media.table import encode_rows, image_cell
from writers.events.storage import put_content_made


def analysed(folder, *evaluations):
    """Each has the errors by image. One with an odd number has a cat that is taken for a dog."""
    with open_run(folder, ["record"], cfg={"model": len(evaluations)}) as run:
        for step, errors in enumerate(evaluations):
            run.log({"AP": 50 - sum(errors.values())}, step=step)
            put_content_made(run, step, _tables(errors))
    return folder


def _tables(errors):
    rows = []
    for name, count in errors.items():
        found = {"boxes": [[2, 2, 20, 20], [22, 2, 40, 20]], "scores": [0.9, 0.4]}
        layers = {"truth": {"boxes": [[2, 2, 20, 20]]}, "prediction": found}
        data, info = Image(np.zeros((30, 50)), name, layers=layers).encode()
        info["confusion"] = [["cat", "dog", count]] * (count % 2)
        rows.append([name, image_cell(data, info), count])
    cells = [["cat", "dog", 4], ["dog", "cat", 1], ["cat", "cat", 9]]
    matrix = encode_rows(["truth", "prediction", "count"], cells)
    about = {"confusion": ["cat", "dog"], "images": "worst_images", "shown": [["cat", "dog"]]}
    images = encode_rows(["name", "image", "errors"], rows)
    return [
        ("errors/bbox/confusion", computed.TABLE(lambda: (matrix, about))),
        ("errors/bbox/worst_images", computed.TABLE(lambda: (images, {}))),
    ]
