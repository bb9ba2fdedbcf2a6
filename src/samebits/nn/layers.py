"""A released name of `samebits.mlp.layers`."""

from samebits.mlp.layers import *  # noqa: F403
