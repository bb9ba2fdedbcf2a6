"""A released name of `samebits.mlp.native`."""

from samebits.mlp.native import *  # noqa: F403
