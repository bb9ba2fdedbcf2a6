"""Linear and dropout layers that draw from integer streams, never from torch's generator."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from samebits.arithmetic import streams
from samebits.arithmetic.interface import ARITHMETICS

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


class Dropout(nn.Module):
    """Inverted dropout, with the rate rounded down to a multiple of 2**-16.

    Call number `c` reads its stream from position `c * 2**32`, and cuts each draw into four
    16-bit values. The position lives on the device, so a captured CUDA graph moves it too.
    """

    state: Tensor

    def __init__(self, rate: float, seed: int, place: int) -> None:
        super().__init__()
        self.rate = rate
        self._dropped = int(rate * _LEVELS)
        self._scale = float(np.float32(_LEVELS / (_LEVELS - self._dropped)))
        start = torch.tensor(streams.key(seed, "dropout", place))
        self.register_buffer("state", start, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self._dropped:
            return x
        states = torch.arange(-(-x.numel() // 4), device=x.device)
        draws = streams.mix(states.mul_(streams.GAMMA).add_(self.state))
        self.state.add_(_CALL_STRIDE)
        levels = draws.view(torch.int16)[: x.numel()].view(x.shape).float()
        return x * levels.ge_(self._dropped - _LEVELS // 2).mul_(self._scale)

    def extra_repr(self) -> str:
        return f"rate={self.rate}"
