"""A released name of `samebits.mlp.network`."""

from samebits.mlp.network import *  # noqa: F403
