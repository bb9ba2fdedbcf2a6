"""`nn.init.trunc_normal_`, whose method changed between versions of torch."""

import math
from typing import Any

import torch
from torch import Tensor

from samebits.base.patching import wrap
from samebits.mode.scope import open_block


@torch.no_grad()
def _truncated_normal_(
    x: Tensor, mean: float, std: float, a: float, b: float, generator: torch.Generator | None = None
) -> Tensor:
    """Normal draws. Those outside [a, b] are made again, from the inverse distribution function."""
    if x.is_meta:
        return x
    x.normal_(mean, std, generator=generator)
    is_outside, scale = (x < a) | (x > b), std * math.sqrt(2)
    low, high = x.new_tensor([a, b], dtype=torch.float64).sub(mean).div(scale).erf()
    shares = low.new_empty(int(is_outside.sum())).uniform_(generator=generator)
    again = (low + shares * (high - low)).erfinv() * scale + mean
    x[is_outside] = again.clamp(a, b).to(x.dtype)
    return x


def replace_initialisers() -> None:
    """torch offers this one to no mode, so it is wrapped. Outside a block it runs as before."""

    def fill(original: Any, /, *args: Any, **kwargs: Any) -> Tensor:
        return (_truncated_normal_ if open_block() else original)(*args, **kwargs)

    wrap(torch.nn.init, "_no_grad_trunc_normal_", fill)
