"""A released name of `samebits.mode`."""

from samebits.mlp.guard import strict  # noqa: F401
from samebits.mode import digest, exact, is_safe  # noqa: F401
