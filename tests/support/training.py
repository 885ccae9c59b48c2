"""The smallest model that trains."""

import torch

from writers import engine


class Line(torch.nn.Module):
    """Takes a number as its batch, and multiplies one of its losses by it."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, scale):
        return {"loss_a": self.weight**2 * scale, "loss_b": self.weight * 0 + 1}


def make_trainer(batches=(1.0,), model=None):
    model = model or Line()
    return engine.SimpleTrainer(model, batches, torch.optim.SGD(model.parameters(), lr=0.1))
