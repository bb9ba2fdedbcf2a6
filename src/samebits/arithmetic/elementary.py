"""A released name of `samebits.mlp.elementary`."""

from samebits.mlp.elementary import *  # noqa: F403
