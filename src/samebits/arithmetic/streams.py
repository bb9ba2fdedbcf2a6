"""A released name of `samebits.arithmetic.portable.streams`."""

from samebits.arithmetic.portable.streams import *  # noqa: F403
