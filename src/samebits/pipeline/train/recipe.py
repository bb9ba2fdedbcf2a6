"""How one network is trained, and the defaults."""

from dataclasses import dataclass
from typing import Literal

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
