"""A released name of `samebits.mlp.grid`."""

from samebits.mlp.grid import *  # noqa: F403
