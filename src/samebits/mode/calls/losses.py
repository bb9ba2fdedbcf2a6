"""Losses that torch has as single kernels: CTC, and the hinge losses over many classes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from samebits.mode.calls.registry import replaces

_NONE, _MEAN = 0, 1  # ATen's codes for a reduction; 2 is the sum
_IMPOSSIBLE = -1e30  # a logarithm of zero that, unlike -inf, has a gradient


def _reduce(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


@replaces(torch._C._nn.multi_margin_loss)
def multi_margin(
    x: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    scores, right = torch.atleast_2d(x), target.reshape(-1, 1)
    if x.ndim > 2 or len(right) != len(scores):
        raise RuntimeError(f"inconsistent target size {target.shape} for an input of {x.shape}")
    hinges = (margin - scores.gather(1, right) + scores).relu().scatter(1, right, 0.0)
    losses = hinges.pow(p).mean(1)
    losses = losses if weight is None else losses * weight.reshape(-1)[right.view(-1)]
    return _reduce(losses.view(target.shape if x.ndim == 2 else ()), reduction)


@replaces(torch._C._nn.multilabel_margin_loss)
def multilabel_margin(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    scores, labels = torch.atleast_2d(x), torch.atleast_2d(target)
    if x.ndim > 2 or labels.shape != scores.shape or not scores.shape[1]:
        raise RuntimeError(f"inconsistent target size {target.shape} for an input of {x.shape}")
    is_listed, labels = (labels < 0).cumsum(1) == 0, labels.clamp(min=0)
    is_wrong = torch.zeros_like(labels).scatter_add(1, labels, is_listed.long()) == 0
    hinges = (1 - scores.gather(1, labels).unsqueeze(2) + scores.unsqueeze(1)).relu()
    hinges = torch.where(is_listed.unsqueeze(2) & is_wrong.unsqueeze(1), hinges, 0.0)
    return _reduce(hinges.sum(1).mean(1).view(x.shape[:-1]), reduction)


@replaces(torch.ctc_loss)
def ctc(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    batched = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    durations, lengths = (
        torch.as_tensor(sizes, device=batched.device).long().reshape(batched.shape[1])
        for sizes in (input_lengths, target_lengths)
    )
    if durations.max() > len(batched):
        raise RuntimeError(f"Expected input_lengths to have value at most {len(batched)}")
    labels = _pad_labels(targets.to(batched.device).long(), lengths, blank)
    wide = batched.double()
    losses = -_log_likelihood(wide.clamp(min=_IMPOSSIBLE), labels, durations, lengths, blank)
    # torch's gradient has this term too, which the log_softmax before it then cancels.
    is_heard = torch.arange(len(wide), device=wide.device).unsqueeze(1) < durations
    mass = torch.where(is_heard, wide.exp().sum(2), 0.0).sum(0)
    losses = (losses + (mass - mass.detach())).to(log_probs.dtype)
    losses = losses.masked_fill(losses > -_IMPOSSIBLE / 2, 0.0 if zero_infinity else math.inf)
    losses = losses / lengths.clamp(min=1) if reduction == _MEAN else losses
    return _reduce(losses.view(log_probs.shape[1:-1]), reduction)


def _pad_labels(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    is_label = torch.arange(int(lengths.max()), device=lengths.device) < lengths.unsqueeze(1)
    labels = torch.full_like(is_label, blank, dtype=torch.int64)
    labels[is_label] = targets if targets.ndim == 1 else targets[:, : labels.shape[1]][is_label]
    return labels


def _log_likelihood(
    log_probs: Tensor, labels: Tensor, durations: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    """Graves's forward recursion, over the labels with blanks around them."""
    states = labels.new_full((len(labels), 2 * labels.shape[1] + 1), blank)
    states[:, 1::2] = labels
    cannot_skip = states == functional.pad(states, (2, 0), value=blank)[:, :-2]
    reached = log_probs.new_full(states.shape, _IMPOSSIBLE)
    reached[:, 0] = 0.0
    for time, emitted in enumerate(log_probs.gather(2, states.expand(len(log_probs), -1, -1))):
        before = functional.pad(reached, (2, 0), value=_IMPOSSIBLE)
        ways = [reached, before[:, 1:-1], before[:, :-2].masked_fill(cannot_skip, _IMPOSSIBLE)]
        is_heard = (time < durations).unsqueeze(1)
        reached = torch.where(is_heard, torch.stack(ways).logsumexp(0) + emitted, reached)
    ends = torch.stack([2 * lengths, 2 * lengths + 1], 1)
    return functional.pad(reached, (1, 0), value=_IMPOSSIBLE).gather(1, ends).logsumexp(1)
