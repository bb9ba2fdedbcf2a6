"""The built-in network. Training differentiates `MLP.forward`, so change it as any module.

A change that could break the same-bytes promise is refused; see docs/models.md.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from samebits.nn.layers import Dropout, Linear


class MLP(nn.Module):
    """Dropout and a linear layer for each pair of `widths`, with ReLU between and none after."""

    def __init__(
        self,
        widths: Sequence[int],
        dropout: Sequence[float],
        arithmetic: str = "exact",
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Linear(inputs, outputs, arithmetic, seed, place)
            for place, (inputs, outputs) in enumerate(pairwise(widths))
        )
        self.dropouts = nn.ModuleList(
            Dropout(rate, seed, place) for place, rate in enumerate(dropout)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        for place, (dropout, layer) in enumerate(zip(self.dropouts, self.layers, strict=True)):
            x = layer(dropout(torch.relu(x) if place else x))
        return x
