"""A released name of `samebits.mlp.on_grid`."""

from samebits.mlp.on_grid import *  # noqa: F403
