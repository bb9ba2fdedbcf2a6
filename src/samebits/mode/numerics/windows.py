"""The geometry of a sliding window, in any number of dimensions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor


def per_axis(values: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """torch lets one number stand for all axes."""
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
        """From the first tap to the last."""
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

    def interior(self, padded: Tensor) -> Tensor:
        """A view without the padding."""
        for axis, p in enumerate(self.padding, 2):
            padded = padded.narrow(axis, p, padded.shape[axis] - 2 * p)
        return padded

    def view(self, padded: Tensor, positions: Sequence[int]) -> Tensor:
        """The windows, shaped (samples, channels, *kernel, *positions), with no copy."""
        steps = padded.stride()[2:]
        return padded.as_strided(
            (*padded.shape[:2], *self.kernel, *positions),
            (
                *padded.stride()[:2],
                *(step * d for step, d in zip(steps, self.dilation, strict=True)),
                *(step * s for step, s in zip(steps, self.stride, strict=True)),
            ),
        )

    def each_tap(self, windows: Tensor) -> Iterator[Tensor]:
        for tap in itertools.product(*map(range, self.kernel)):
            yield windows[:, :, *tap]  # type: ignore[index]

    def overlay(self, windows: Tensor, space: Sequence[int]) -> Tensor:
        """The adjoint of `view`: windows added into place, tap after tap."""
        padded = windows.new_zeros(*windows.shape[:2], *self.padded(space))
        targets = self.view(padded, windows.shape[-len(space) :])
        if self.overlaps:
            for target, tap in zip(self.each_tap(targets), self.each_tap(windows), strict=True):
                target.add_(tap)
        else:
            targets.copy_(windows)
        return self.interior(padded)
