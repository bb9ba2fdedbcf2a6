"""How well a model's codes find a dataset's true factors. docs/scores.md defines each score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from samebits.base.portable import ordered_mean
from samebits.mode import exact

BINS = 20
LASSO_PENALTY, _MOST_SWEEPS = 0.02, 200
_RIDGE = 1e-9  # for codes that repeat each other, or never vary


@dataclass(frozen=True)
class Labels:
    """A factor's value in each row."""

    levels: np.ndarray  # whole numbers, with -1 for missing
    numbers: np.ndarray | None = None  # the true ones, unless the levels are names

    def known(self, codes: np.ndarray) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the codes, levels and numbers of the rows that have a value."""
        rows = self.levels >= 0
        numbers = None if self.numbers is None else torch.from_numpy(self.numbers[rows])
        return torch.from_numpy(codes[rows]).double(), torch.from_numpy(self.levels[rows]), numbers


def bin_values(values: np.ndarray) -> np.ndarray:
    """Return each value's bin, of `BINS` equal ones from the least value to the greatest."""
    values = values.astype(np.float64)
    edges = np.arange(BINS) * ((values.max() - values.min()) / BINS) + values.min()
    return np.searchsorted(edges, values, "right") - 1


@exact()
def mutual_information(codes: np.ndarray, factor: Labels) -> list[float]:
    """Return each code's mutual information with the factor, as a share of the latter's entropy."""
    rows = factor.levels >= 0
    levels = factor.levels[rows]
    entropy, bins = _entropy(levels), (bin_values(code) for code in codes[rows].T)
    return [(entropy + _entropy(b) - _entropy(levels * BINS + b)) / entropy for b in bins]


@exact()
def explained_variance(codes: np.ndarray, factor: Labels) -> list[float]:
    """Return each code's R² with the factor. For names, the share of variance between them."""
    x, levels, numbers = factor.known(codes)
    x = _standardise(x, x)
    if numbers is None:
        means, counts = _class_means(x, levels)
        return list((counts @ means.square() / len(x)).tolist())
    y = _standardise(numbers[:, None], numbers[:, None])
    return list((x * y).mean(0).square().tolist())


def mean_gap(scores: Mapping[str, list[float]]) -> float:
    """Return the mean lead of each factor's best code over its second."""
    total = 0.0
    for found in scores.values():
        best, second = sorted([*found, 0.0], reverse=True)[:2]
        total += best - second
    return total / len(scores)


@exact()
def linear_score(seen: np.ndarray, of_seen: Labels, codes: np.ndarray, factor: Labels) -> float:
    """Return the score of a linear model fitted on the `seen` codes: 1 is perfect, 0 is chance."""
    (train, train_levels, train_numbers), (x, levels, y) = of_seen.known(seen), factor.known(codes)
    train, x = _standardise(train, train), _standardise(x, train)
    if y is not None and train_numbers is not None:  # least squares
        mean = train_numbers.mean()
        covariance = (train.T @ (train_numbers - mean))[:, None] / len(train)
        errors = (x @ _solve_ridge(train, covariance))[:, 0] + mean - y
        return float(1 - errors.square().sum() / (y - y.mean()).square().sum())
    # Linear discriminant analysis, with equal priors.
    classes, places = train_levels.unique(return_inverse=True)
    means, _ = _class_means(train, places)
    weights = _solve_ridge(train - means[places], means.T)
    is_right = classes[(x @ weights - (means.T * weights).sum(0) / 2).argmax(1)] == levels
    recalls, _ = _class_means(is_right.double()[:, None], levels)
    chance = 1 / len(recalls)
    return (float(recalls.mean()) - chance) / (1 - chance)


def dci(codes: np.ndarray, factors: Sequence[Labels]) -> tuple[float, float]:
    """Return Eastwood and Williams' disentanglement and completeness, with a lasso a factor."""
    importance = torch.from_numpy(np.column_stack([_lasso_importances(codes, f) for f in factors]))
    with exact():
        if not importance.any():
            return 0.0, 0.0
        return _concentration(importance), _concentration(importance.T)


def _lasso_importances(codes: np.ndarray, factor: Labels) -> np.ndarray:
    """Return the size of each code's lasso weight. For names, the mean over one lasso for each."""
    with exact():
        x, levels, numbers = factor.known(codes)
        y = (levels[:, None] == levels.unique()).double() if numbers is None else numbers[:, None]
        x, y = _standardise(x, x), _standardise(y, y)
        gram, correlations = (x.T @ x / len(x)).numpy(), (x.T @ y / len(x)).numpy()
    weights = np.zeros_like(correlations)
    # Coordinate descent, in which `correlations` stays each code times the residual.
    for _ in range(_MOST_SWEEPS):
        before = weights.copy()
        for code in range(len(gram)):
            free = correlations[code] + weights[code]
            shrunk = np.sign(free) * np.maximum(np.abs(free) - LASSO_PENALTY, 0)
            if (change := shrunk - weights[code]).any():
                correlations -= gram[code][:, None] * change
                weights[code] = shrunk
        if np.abs(weights - before).max() < 1e-7:
            break
    return ordered_mean(np.abs(weights).T)


def _concentration(importance: Tensor) -> float:
    """Return one less the entropy of each row's shares, as a mean weighted by the rows' totals."""
    totals = importance.sum(1, keepdim=True)
    shares = (importance / totals).nan_to_num(0.0)
    entropy = -shares.xlogy(shares).sum(1, keepdim=True) / totals.new_tensor(shares.shape[1]).log()
    return float(((1 - entropy) * totals).sum() / totals.sum())


def _entropy(levels: np.ndarray) -> float:
    shares = torch.from_numpy(np.unique(levels, return_counts=True)[1] / len(levels))
    return float(-(shares * shares.log()).sum())


def _standardise(x: Tensor, like: Tensor) -> Tensor:
    is_constant = like.amax(0) == like.amin(0)
    return ((x - like.mean(0)) / like.std(0, correction=0)).masked_fill(is_constant, 0)


def _class_means(x: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    _, places, counts = levels.unique(return_inverse=True, return_counts=True)
    sums = x.new_zeros(len(counts), x.shape[1]).index_add_(0, places, x)
    return sums / counts[:, None], counts.double()


def _solve_ridge(centred: Tensor, right: Tensor) -> Tensor:
    ridge = _RIDGE * torch.eye(centred.shape[1], dtype=torch.float64)
    return torch.linalg.solve(centred.T @ centred / len(centred) + ridge, right)
