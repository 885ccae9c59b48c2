"""A small language model that learns a random Markov chain."""

from typing import Any

import torch
from torch import nn

VOCABULARY = 64


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.relu = nn.ReLU()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(self.norm1(x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)  # type: ignore[misc]
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(self.relu(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, length: int) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(*[Block(width) for _ in range(layers)])
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.tokens(tokens) + self.places(torch.arange(tokens.shape[1]))
        return self.head(self.norm(self.blocks(x)))


class Job:
    """Each parameter has a group of its own, so that one layer's rate can be changed."""

    def __init__(self, seed: int, width: int, layers: int, batch: int, length: int) -> None:
        torch.manual_seed(seed)
        self.model: Any = Transformer(width, layers, length)
        self.optimizer = torch.optim.AdamW([{"params": [p]} for p in self.model.parameters()], 2e-3)
        chain = (4 * torch.randn(VOCABULARY, VOCABULARY)).softmax(1)
        text = [torch.randint(VOCABULARY, (4096, 1))]
        for _ in range(length):
            text.append(torch.multinomial(chain[text[-1][:, 0]], 1))
        self._text, self._size, self.step_number = torch.cat(text, 1), batch, -1

    def batch(self) -> torch.Tensor:
        return self._text[torch.randint(len(self._text), (self._size,))]

    def loss(self, batch: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self.model(batch[:, :-1]).float().mT, batch[:, 1:])

    def step(self) -> torch.Tensor:
        self.step_number += 1
        self.optimizer.zero_grad()
        (loss := self.loss(self.batch())).backward()
        self.optimizer.step()
        return loss.detach()
