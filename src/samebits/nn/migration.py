"""Opens the models and pickled estimators of releases 0.1 to 0.3.

Their stored source, and their pickles, name layers and functions that computed on a grid in
float64. Each has an ordinary stand-in here, which gives what it gave but for rounding.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from itertools import pairwise
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from samebits.base import portable, streams
from samebits.nn import architecture, ensemble
from samebits.nn.architecture import Architecture
from samebits.nn.losses import row_losses
from samebits.nn.model_file import ModelFile
from samebits.project.catalog import MLP

_FORMER_MODULES = """
    arithmetic arithmetic.elementary arithmetic.exact arithmetic.grid arithmetic.native mlp
    mlp.elementary mlp.ensemble mlp.grid mlp.layers mlp.native mlp.network mlp.on_grid nn.layers
    nn.mlp train train.layers train.model
""".split()  # noqa: SIM905
_BUILD = """
def build(inputs, outputs, hidden, dropout):
    from math import prod
    return MLP((prod(inputs), *hidden, outputs), dropout, {arithmetic!r}, {seed})
"""


def migrated(old: Architecture) -> Architecture:
    """Return `old`, from a model of format 3 or less, as this release can build it."""
    provide_former_names()
    settings: dict[str, Any] = {"model": MLP, "options": {}} | old.settings
    code = old.code
    if settings["model"] == MLP:  # it was a class that the library called
        given = {"arithmetic": str(settings["arithmetic"]), "seed": int(settings["seed"])}
        code = replace(code, appendix=_BUILD.format(**given))
    return replace(old, code=code, settings=settings)


def from_pickle(old: Any, network: nn.Module) -> tuple[Architecture, nn.Module]:
    """Return today's form of the architecture and network that an estimator's pickle held."""
    code, ramps = ModelFile(old.code.path, old.code.source), getattr(old, "ramps", 0)
    new = migrated(Architecture(code, old.inputs, old.outputs, old.settings, ramps=ramps))
    rebuilt = new.build()
    rebuilt.load_state_dict(network.state_dict())
    return new, rebuilt.train(network.training)


@cache
def provide_former_names() -> None:
    """Let this process import the old releases' modules. Only opening what is old calls this."""
    former = ModuleType("samebits.mlp")
    vars(former).update(_STAND_INS, __path__=[])
    real = {"portable": portable, "streams": streams, "portable.streams": streams}
    modules = dict.fromkeys(_FORMER_MODULES, former)
    for name, module in (modules | {f"arithmetic.{k}": v for k, v in real.items()}).items():
        parent, _, last = f"samebits.{name}".rpartition(".")
        setattr(sys.modules.get(parent) or import_module(parent), last, module)
        sys.modules[f"samebits.{name}"] = module
    vars(architecture).update(dict.fromkeys(("BuiltIn", "Ensembled"), _Pickled))
    vars(ensemble).update(Ramps=ensemble.PiecewiseLinearEmbedding)


class _Pickled:
    pass


class _Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, arithmetic: str, seed: int, place: int) -> None:
        super().__init__(inputs, outputs)
        self.arithmetic = arithmetic

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.float())


class _Dropout(nn.Dropout):
    def __init__(self, rate: float, seed: int, place: int) -> None:
        super().__init__(rate)
        self.rate = rate


class _Draws(nn.Module):
    """Uniform 16-bit values. Call `c` reads the stream from position `c * 2**32`."""

    def __init__(self, stream: int) -> None:
        super().__init__()
        self.stream, self.calls = stream, 0

    def forward(self, count: int) -> Tensor:
        self.calls += 1
        positions = torch.arange(-(-count // 4)) + (self.calls - 1 << 32)
        return streams.draws(self.stream, positions).view(torch.int16)[:count]


class _Network(nn.Module):
    def __init__(self, widths: Sequence[int], dropout: Sequence[float], *_: object, **__: object):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.dropouts = nn.ModuleList(map(nn.Dropout, dropout))

    def forward(self, x: Tensor) -> Tensor:
        for place, layer in enumerate(self.layers):
            x = layer(self.dropouts[place](x.relu() if place else x.flatten(1)))
        return x


def _round_to_grid(x: Tensor, bits: int, *, by_row: bool = False) -> Tensor:
    largest = x.detach().abs().amax(-1, keepdim=True) if by_row else x.detach().abs().max()
    step = torch.ldexp(x.new_ones((), dtype=torch.float64), torch.frexp(largest)[1] - bits)
    return (x.double() / step).round() * step


_STAND_INS = {
    "Linear": _Linear,
    "Dropout": _Dropout,
    "Draws": _Draws,
    "MLP": _Network,
    "Shift": nn.Identity,
    "Ensemble": ensemble.Ensemble,
    "PiecewiseLinearEmbedding": ensemble.PiecewiseLinearEmbedding,
    "linear": lambda x, weight, bias: functional.linear(x.float(), weight.float(), bias.float()),
    "sqrt": lambda x: x.double().sqrt().float(),
    "exp": torch.exp,
    "log": torch.log,
    "cross_entropy": row_losses,
    "squared_error": row_losses,
    "softmax": lambda logits: logits.double().softmax(1),
    "mean": lambda x: x.double().mean(-1),
    "total": lambda x: x.double().sum(-1),
    "product": lambda a, b: (a @ b).float(),
    "product_bits": lambda terms: (53 - math.ceil(math.log2(terms))) // 2,
    "round_to_grid": _round_to_grid,
}
