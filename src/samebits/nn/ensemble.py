"""Several networks as one model. Some see a table's numbers through an embedding as well."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from samebits.base.portable import ordered_mean

# A narrower bin, for the number's range, would magnify the rounding of its input.
_NARROWEST = 2.0**-10


class PiecewiseLinearEmbedding(nn.Module):
    """Appends inputs that each rise by 1 as one number goes from `low` to `low + width`.

    See Gorishniy et al., 2022. `centre` is taken off each.
    """

    place: Tensor
    low: Tensor
    width: Tensor
    centre: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("place", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("low", torch.zeros(count))
        self.register_buffer("width", torch.ones(count))
        self.register_buffer("centre", torch.zeros(count))

    @classmethod
    def fit(cls, x: np.ndarray, places: Sequence[int], bins: int) -> "PiecewiseLinearEmbedding":
        """Fit up to `bins` to each number, between its quantiles. One alone would add nothing."""
        found: list[tuple[int, float, float, float]] = []
        for place in places if bins > 1 else ():
            values = np.sort(x[:, place])
            edges = _spaced_edges(values[np.arange(bins + 1) * (len(values) - 1) // bins].tolist())
            if len(edges) > 2:
                lows, widths = edges[:-1], np.diff(edges)
                centres = ordered_mean(((values[:, None] - lows) / widths).clip(0, 1))
                found += zip([place] * len(lows), lows, widths, centres, strict=True)
        embedding = cls(len(found))
        for buffer, column in zip(embedding.buffers(), zip(*found, strict=True), strict=False):
            buffer.copy_(torch.from_numpy(np.array(column)))
        return embedding

    def forward(self, x: Tensor) -> Tensor:
        risen = ((x.index_select(1, self.place) - self.low) / self.width).clamp(0.0, 1.0)
        return torch.cat([x, risen - self.centre], 1)


def _spaced_edges(quantiles: list[float]) -> np.ndarray:
    edges, least = quantiles[:1], (quantiles[-2] - quantiles[1]) * _NARROWEST
    for quantile in quantiles:
        if quantile - edges[-1] > least:
            edges.append(quantile)
    return np.array(edges, np.float32)


class Ensemble(nn.Module):
    """The mean of its members' outputs. A member is a plain network, an embedded one, or both.

    Stored weights call the embedding `ramps`, and the networks that get it `ramped`.
    """

    shares: Tensor  # of the plain networks, and of the ramped

    def __init__(self, networks: Mapping[str, Sequence[nn.Module]], ramps: int) -> None:
        super().__init__()
        self.plain, self.ramped = (nn.ModuleList(networks.get(k)) for k in ("plain", "ramped"))
        self.ramps = PiecewiseLinearEmbedding(ramps)
        self.register_buffer("shares", torch.ones(2))

    def forward(self, x: Tensor, member: int | None = None) -> Tensor:
        """Return the mean outputs, or with `member`, that one's alone."""
        outputs: list[Tensor] = []
        for kind, networks in enumerate((self.plain, self.ramped)):
            if chosen := [n for place, n in enumerate(networks) if member in (None, place)]:
                inputs, share = self.ramps(x) if kind else x, self.shares[kind] * (1 / len(chosen))
                outputs += [_flat(network(inputs.clone())) * share for network in chosen]
        return sum(outputs[1:], outputs[0])


def _flat(returned: Tensor | Sequence[Tensor]) -> Tensor:
    """Return a network's prediction as a matrix."""
    return (returned if isinstance(returned, Tensor) else returned[0]).unsqueeze(-1).flatten(1)
