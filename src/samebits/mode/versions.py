"""The versions of torch on which the mode's digests and hooks have been checked."""

import torch

from samebits.base.errors import SamebitsError

TESTED = ("2.9.1", "2.14.1")


def is_tested() -> bool:
    return torch.__version__.partition("+")[0] in TESTED


def incompatible(what: object) -> SamebitsError:
    return SamebitsError(
        f"samebits.exact cannot keep its promise on torch {torch.__version__}: {what} failed its "
        f"check. Upgrade samebits, or run: pip install torch=={TESTED[-1]}"
    )
