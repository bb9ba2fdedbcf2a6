"""Linear maps along one axis in which each output has a few inputs: pooling and resizing."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

import torch
from torch import Tensor

from samebits.mode.numerics.sums import total

# For each output, its inputs and their weights, worked out in Python's own IEEE arithmetic.
Taps = list[list[tuple[int, float]]]
# A function that makes the taps, and its arguments, of which the first is the input's size.
Recipe = tuple[Callable[..., Taps], tuple[Hashable, ...]]


def resample(x: Tensor, recipes: Sequence[Recipe], *, adjoint: bool = False) -> Tensor:
    """Apply one recipe to each of the last axes of `x`. `adjoint` gives the gradient."""
    for axis, recipe in enumerate(recipes, x.ndim - len(recipes)):
        index, weights = _tables(recipe, adjoint, x.device, x.dtype)
        # With the axis first, each tap is a long run. Unused taps read an added row of zeros.
        rows = x.movedim(axis, 0)
        rows = torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])
        terms = rows.index_select(0, index.view(-1)).unflatten(0, index.shape)
        if weights is not None:
            terms.mul_(weights.view(*index.shape, *[1] * (x.ndim - 1)))
        x = (total(terms, 0) if len(terms) > 1 else terms[0]).movedim(0, axis)
    return x.contiguous()


@lru_cache(maxsize=256)
def _tables(
    recipe: Recipe, adjoint: bool, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    """Indices and weights, shaped (taps, outputs). No weights if all are 1."""
    make, arguments = recipe
    taps, inputs = make(*arguments), arguments[0]
    assert isinstance(inputs, int)
    if adjoint:
        turned: Taps = [[] for _ in range(inputs)]
        for output, row in enumerate(taps):
            for source, weight in row:
                turned[source].append((output, weight))
        taps, inputs = turned, len(taps)
    width = max(1, *map(len, taps))
    filled = [row + [(inputs, 1.0)] * (width - len(row)) for row in taps]
    table = torch.tensor(filled, dtype=torch.float64, device="cpu").permute(2, 1, 0).contiguous()
    weights = None if (table[1] == 1).all() else table[1].to(dtype).to(device, non_blocking=True)
    return table[0].long().to(device, non_blocking=True), weights
