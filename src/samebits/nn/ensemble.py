"""A released name of `samebits.mlp.ensemble`, which pickled estimators import."""

from samebits.mlp.ensemble import Ensemble  # noqa: F401
from samebits.mlp.ensemble import PiecewiseLinearEmbedding as Ramps  # noqa: F401
