"""A multilayer perceptron: the default model. `train.hidden` and `train.dropout` go to `build`."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class MLP(nn.Module):
    """Dropout and a linear layer for each pair of `widths`, with ReLU between and none after."""

    def __init__(self, widths: Sequence[int], dropout: Sequence[float]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.dropouts = nn.ModuleList(nn.Dropout(rate) for rate in dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        for place, (dropout, layer) in enumerate(zip(self.dropouts, self.layers, strict=True)):
            x = layer(dropout(torch.relu(x) if place else x))
        return x


def build(
    inputs: tuple[int, ...],
    outputs: int,
    *,
    hidden: Sequence[int] = (128, 128),
    dropout: float | Sequence[float] = 0.0,
) -> nn.Module:
    """`dropout` is one rate, or one to go before each layer. The settings always give both."""
    rates = dropout if isinstance(dropout, Sequence) else [dropout] * (len(hidden) + 1)
    return MLP([math.prod(inputs), *hidden, outputs], rates)
