"""The kernels. Each equals `mode/definition.py`, whatever its tiles and threads.

tracing.py, lowering.py   an elementwise function in torch becomes a graph
loops.py                  runs a graph over tensors, and stores or sums its values
contractions.py           products, and so convolutions; scattered sums
cpu/, cuda/               the renderers, LLVM and NVRTC, behind interface.py
checks.py                 each kernel against the definition, before its first use
"""

from samebits.mode import definition
from samebits.mode.kernels.contractions import contract, copy, scattered_total
from samebits.mode.kernels.graph import Positions
from samebits.mode.kernels.interface import SLACK
from samebits.mode.kernels.loops import block_totals, fused, identity, stream_key
from samebits.mode.kernels.tracing import by_definition, primitive

fma = fused(primitive("fma", definition.fma))

__all__ = [
    "SLACK",
    "Positions",
    "block_totals",
    "by_definition",
    "contract",
    "copy",
    "fma",
    "fused",
    "identity",
    "primitive",
    "scattered_total",
    "stream_key",
]
