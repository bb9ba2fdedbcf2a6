"""How one network is trained, and the defaults."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from samebits.base.portable import sin_cos

ArithmeticName = Literal["exact", "native"]


@dataclass(frozen=True)
class Recipe:
    optimizer: Literal["sgd", "adamw"] = "adamw"
    lr: float = 0.001
    batch_size: int = 128
    epochs: int = 50
    momentum: float = 0.9
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    shift: int = 0
    schedule: Literal["constant", "cosine", "linear"] = "constant"
    patience: int = 0
    seed: int = 0
    arithmetic: ArithmeticName = "exact"
    loss_weights: tuple[float, ...] = ()  # for each class

    def learning_rate(self, epoch: int) -> float:
        """The rate of an epoch counted from 0. Decay would reach zero one epoch after the last."""
        done = epoch / self.epochs
        if self.schedule == "cosine":
            return self.lr * (1 + _cosine(done / 2)) / 2
        return self.lr * (1 - done) if self.schedule == "linear" else self.lr


@lru_cache(maxsize=1024)
def _cosine(turns: float) -> float:
    return float(sin_cos(np.array([turns]))[1][0])
