"""Layers that draw from integer streams, never from torch's generator."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from samebits.arithmetic.portable import streams
from samebits.mlp.arithmetics import ARITHMETICS

_LEVELS = 2**16
_CALL_STRIDE = streams.signed(streams.GAMMA << 32)


class Linear(nn.Module):
    """`nn.Linear`, with its parameters and initial distribution, in a chosen arithmetic."""

    def __init__(self, inputs: int, outputs: int, arithmetic: str, seed: int, place: int) -> None:
        super().__init__()
        self.arithmetic = arithmetic
        bound = np.float32(1 / math.sqrt(inputs))
        weight = streams.uniform(streams.key(seed, "weight", place), outputs * inputs) * bound
        bias = streams.uniform(streams.key(seed, "bias", place), outputs) * bound
        self.weight = nn.Parameter(torch.from_numpy(weight).view(outputs, inputs))
        self.bias = nn.Parameter(torch.from_numpy(bias))

    def forward(self, x: Tensor) -> Tensor:
        return ARITHMETICS[self.arithmetic].linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[0]}, arithmetic={self.arithmetic}"


class Draws(nn.Module):
    """Uniform 16-bit values, four from each draw. Call `c` reads from position `c * 2**32`.

    The position lives on the device, so a captured CUDA graph moves it too.
    """

    state: Tensor

    def __init__(self, stream: int) -> None:
        super().__init__()
        self.register_buffer("state", torch.tensor(stream), persistent=False)
        self._offsets: dict[tuple[int, torch.device], Tensor] = {}

    def forward(self, count: int) -> Tensor:
        key = (count, self.state.device)
        if key not in self._offsets:
            self._offsets[key] = torch.arange(-(-count // 4), device=key[1]) * streams.GAMMA
        states = self._offsets[key] + self.state
        self.state.add_(_CALL_STRIDE)
        if states.is_cpu:
            streams.mix(states.numpy())  # the same values in half the time
        else:
            streams.mix(states)
        return states.view(torch.int16)[:count]


class Dropout(nn.Module):
    """Inverted dropout, with the rate rounded down to a multiple of 2**-16."""

    def __init__(self, rate: float, seed: int, place: int) -> None:
        super().__init__()
        self.rate, self.draws = rate, Draws(streams.key(seed, "dropout", place))
        self._dropped = int(rate * _LEVELS)
        self._scale = float(np.float32(_LEVELS / (_LEVELS - self._dropped)))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self._dropped:
            return x
        levels: Tensor = self.draws(x.numel()).view(x.shape).float()
        return x * levels.ge_(self._dropped - _LEVELS // 2).mul_(self._scale)

    def extra_repr(self) -> str:
        return f"rate={self.rate}"


class Shift(nn.Module):
    """Moves each image by up to `most` whole pixels along each axis, repeating the edge."""

    def __init__(self, most: int, seed: int) -> None:
        super().__init__()
        self.most, self.draws = most, Draws(streams.key(seed, "shift"))

    def forward(self, images: Tensor) -> Tensor:
        if not self.most:
            return images
        levels = self.draws(2 * len(images)).long().view(2, -1, 1, 1, 1) + _LEVELS // 2
        down, across = (levels * (2 * self.most + 1) >> 16) - self.most
        height, width = images.shape[2:]
        rows = (torch.arange(height, device=images.device)[:, None] - down).clamp_(0, height - 1)
        columns = (torch.arange(width, device=images.device) - across).clamp_(0, width - 1)
        return images.gather(2, rows.expand_as(images)).gather(3, columns.expand_as(images))
