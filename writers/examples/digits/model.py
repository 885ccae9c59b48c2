"""The network, and a picture of what it predicts."""

import torch
from PIL import Image, ImageDraw
from torch import nn

from writers.events.media.pixels import tile
from writers.examples.digits.data import Batch

_SHOWN = 32


class DigitNet(nn.Module):
    """In training mode it returns its loss, as detectron2's models do; otherwise the scores."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, channels, 3, padding=1)
        self.conv2 = nn.Conv2d(channels, 2 * channels, 3, padding=1)
        self.head = nn.Linear(2 * channels * 4 * 4, 10)

    def forward(self, batch: Batch) -> torch.Tensor:
        images, labels = batch
        features = self.conv2(self.conv1(images).relu()).relu()
        scores = self.head(nn.functional.max_pool2d(features, 2).flatten(1))
        return nn.functional.cross_entropy(scores, labels) if self.training else scores


def draw_predictions(batch: Batch, scores: torch.Tensor) -> Image.Image:
    """The digits that the model is least sure to have right. Its mistakes are red."""
    images, labels = (part.cpu() for part in batch)
    scores = scores.cpu()
    hardest = scores.softmax(1).gather(1, labels[:, None]).flatten().argsort()[:_SHOWN]
    cards = []
    for index in hardest.tolist():
        guess, truth = int(scores[index].argmax()), int(labels[index])
        digit = Image.fromarray((images[index, 0] * 255).byte().numpy())
        card = Image.new("RGB", (56, 66), "#1b7837" if guess == truth else "#c0262d")
        card.paste(digit.resize((48, 48), Image.Resampling.NEAREST), (4, 4))
        ImageDraw.Draw(card).text(
            (5, 53), str(guess) if guess == truth else f"{guess}, not {truth}"
        )
        cards.append(card)
    return tile(cards)
