"""Logs one event of every kind: ``python examples/every_kind.py [FOLDER]``."""

import sys

import numpy as np
import torch
from matplotlib.figure import Figure

import writers

folder = sys.argv[1] if len(sys.argv) > 1 else "output/every_kind"
torch.manual_seed(0)
rows, columns = np.mgrid[:128, :128]


def disc(x: float, y: float) -> np.ndarray:
    return np.hypot(columns - x, rows - y) < 24


with writers.open_run(folder, period=1) as storage:
    storage.put_hparams({"lr": 0.01, "optimizer": {"name": "sgd", "nesterov": True}})
    for step in range(3):
        storage.put_scalar("loss", 1 / (step + 1), smoothing_hint=False)
        storage.put_histogram("weights", torch.randn(10_000) + step, bins=64)

        discs = np.stack([disc(36, 40 + 10 * step), disc(92, 84)])
        boxes = {"boxes": [[12, 16 + 10 * step, 60, 64 + 10 * step], [68, 60, 116, 108]]}
        boxes |= {"labels": ["ball", "moon"], "scores": [0.9, 0.6]}
        storage.put_image("pictures/overlays", discs.any(0) * 0.8, boxes=boxes, masks=discs)
        storage.put_images("pictures/batch", torch.rand(16, 3, 8, 8))
        storage.put_video("pictures/video", [disc(x, 64) for x in range(24, 104, 8)], fps=10)
        figure = Figure((4, 3))
        figure.add_subplot(title="A figure").plot(np.sin(np.linspace(0, 6 * (step + 1))))
        storage.put_figure("pictures/figure", figure)

        seconds = torch.arange(8000) / 16_000
        storage.put_audio("tone", torch.sin(2 * torch.pi * 440 * (step + 1) * seconds), 16_000)
        storage.put_text("notes/literal", "<script>x</script> __init__ stays as typed")
        storage.put_text("notes/markdown", "This is **bold**.", format="markdown")
        storage.put_table("notes/table", [{"class": "__ball__", "AP": 0.5}, {"class": "<b>moon"}])

        labels = torch.arange(200) % 2
        storage.put_pr_curve(
            "pr", labels, (torch.randn(200) + (step + 1) * (labels - 0.5)).sigmoid()
        )
        storage.put_embedding("features", torch.randn(200, 8) + 3 * labels[:, None], labels)
        storage.step()

print(f"Now run: tensorboard --logdir {folder}")
