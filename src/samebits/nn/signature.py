"""A network's outputs for fixed rows, which show whether other code computes the same.

The source alone cannot show that: it builds on layers from torch, torchvision and samebits.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_VALUES_KEPT = 64
_TOLERANCE = 1e-3  # of the largest value; float32 kernels differ by a hundredth of this


@dataclass(frozen=True)
class Signature:
    sha256: str  # of all outputs
    values: str  # some of them, as little-endian float32 in hexadecimal

    @classmethod
    def of(cls, outputs: Tensor) -> "Signature":
        flat = torch.nan_to_num(outputs.detach().cpu().float().flatten() + 0.0).numpy()
        flat, count = flat.astype("<f4"), min(len(flat), _VALUES_KEPT)
        kept = flat[np.arange(count) * len(flat) // count]
        return cls(hashlib.sha256(flat.tobytes()).hexdigest(), kept.tobytes().hex())

    def is_close(self, other: "Signature") -> bool:
        ours, theirs = (
            np.frombuffer(bytes.fromhex(one.values), "<f4").astype(float) for one in (self, other)
        )
        limit = _TOLERANCE * np.abs(ours).max()
        return ours.shape == theirs.shape and bool(np.abs(ours - theirs).max() <= limit)

    def matches(self, other: "Signature", arithmetic: str) -> bool:
        """Return whether the two agree as closely as `arithmetic` promises."""
        return self == other if arithmetic == "exact" else self.is_close(other)
