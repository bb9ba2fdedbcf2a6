"""The geometry of a sliding window, in any number of dimensions."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


def per_axis(values: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """Return a value for each axis, where torch lets one number stand for all."""
    values = [values] if isinstance(values, int) else values
    return tuple(values) * rank if len(values) == 1 else tuple(values)


@dataclass(frozen=True)
class Window:
    """Slides over the last axes of tensors shaped (samples, channels, *space)."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @classmethod
    def of(cls, kernel: Sequence[int], *others: Sequence[int]) -> "Window":
        return cls(tuple(kernel), *(per_axis(values, len(kernel)) for values in others))

    @property
    def reach(self) -> list[int]:
        """The distance from the first tap to the last, along each axis."""
        return [d * (k - 1) for k, d in zip(self.kernel, self.dilation, strict=True)]

    @property
    def overlaps(self) -> bool:
        """Whether two windows can share a value."""
        return any(reach >= step for reach, step in zip(self.reach, self.stride, strict=True))

    def padded(self, space: Sequence[int]) -> list[int]:
        return [n + 2 * p for n, p in zip(space, self.padding, strict=True)]

    def positions(self, padded_space: Sequence[int]) -> list[int]:
        axes = zip(padded_space, self.reach, self.stride, strict=True)
        return [(n - reach - 1) // stride + 1 for n, reach, stride in axes]

    def overlay(self, windows: Tensor, space: Sequence[int]) -> Tensor:
        """Add windows, shaped (samples, channels, *kernel, *positions), into place, tap by tap."""
        padded = windows.new_zeros(*windows.shape[:2], *self.padded(space))
        steps = padded.stride()[2:]
        moves = map(int.__mul__, steps + steps, self.dilation + self.stride)
        targets = padded.as_strided(windows.shape, (*padded.stride()[:2], *moves))
        if self.overlaps:
            for tap in itertools.product(*map(range, self.kernel)):
                targets[:, :, *tap].add_(windows[:, :, *tap])  # type: ignore[index]
        else:
            targets.copy_(windows)
        for axis, p in enumerate(self.padding, 2):
            padded = padded.narrow(axis, p, padded.shape[axis] - 2 * p)
        return padded
