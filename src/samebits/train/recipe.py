"""The settings of one training run, already checked."""

from dataclasses import dataclass

import numpy as np

from samebits.arithmetic.portable import sin_cos


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    dropout: tuple[float, ...]  # the rate before each layer, the output layer included
    optimizer: str
    lr: float
    batch_size: int
    epochs: int
    momentum: float = 0.9
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    shift: int = 0
    schedule: str = "constant"
    patience: int = 0
    seed: int = 0
    arithmetic: str = "exact"

    def learning_rate(self, epoch: int) -> float:
        """The rate of an epoch counted from 0. Decay would reach zero one epoch after the last."""
        done = epoch / self.epochs
        if self.schedule == "cosine":
            return self.lr * (1 + float(sin_cos(np.array([done / 2]))[1][0])) / 2
        return self.lr * (1 - done) if self.schedule == "linear" else self.lr
