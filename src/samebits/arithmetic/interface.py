"""What the model and the training loop ask of an arithmetic."""

from typing import Protocol

from torch import Tensor

from samebits.arithmetic import exact, native


class Arithmetic(Protocol):
    def linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor: ...
    def cross_entropy(self, logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor: ...
    def squared_error(self, outputs: Tensor, targets: Tensor) -> Tensor: ...
    def mean(self, x: Tensor) -> Tensor: ...
    def sqrt(self, x: Tensor) -> Tensor: ...
    def descend(
        self,
        weights: Tensor,
        velocity: Tensor,
        gradient: Tensor,
        momentum: float,
        lr: Tensor,
        spare: Tensor,
    ) -> None: ...


ARITHMETICS: dict[str, Arithmetic] = {"exact": exact, "native": native}
