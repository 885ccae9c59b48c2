"""The digits, split once and for all into 1,437 to train on and 360 to hold out."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch

Batch = tuple[torch.Tensor, torch.Tensor]  # N x 1 x 8 x 8 images in [0, 1], and their digits


def load(device: torch.device) -> tuple[Batch, Batch]:
    table = torch.from_numpy(np.loadtxt(Path(__file__).with_name("digits.csv.gz"), delimiter=","))
    images, labels = (table[:, :64] / 16).float().reshape(-1, 1, 8, 8), table[:, 64].long()
    held_out = torch.arange(len(labels)) % 5 == 0
    train, val = (
        (images[rows].to(device), labels[rows].to(device)) for rows in (~held_out, held_out)
    )
    return train, val


def batches(data: Batch, size: int, seed: int, start_iter: int, rank: int) -> Iterator[Batch]:
    """Each batch depends on its iteration alone, so a resume changes none."""
    images, labels = data
    for step in count(start_iter):
        rows = torch.from_numpy(np.random.default_rng([seed, rank, step]).choice(len(labels), size))
        rows = rows.to(images.device, non_blocking=True)
        yield images[rows], labels[rows]
