"""The exact form of each operation that is not safe as torch runs it, one family a file."""

from samebits.mode.rules import (  # noqa: F401 (importing them fills the table)
    activations,
    adam,
    arithmetic,
    collectives,
    convolution,
    creation,
    detection,
    factorisations,
    foreach,
    fourier,
    functions,
    histograms,
    indexing,
    linear,
    losses,
    lu,
    norms,
    ordering,
    pairwise,
    pooling,
    quantisation,
    random,
    reductions,
    resizing,
    special,
    spectral,
)
from samebits.mode.rules.table import Rule, rule_for

__all__ = ["Rule", "rule_for"]
