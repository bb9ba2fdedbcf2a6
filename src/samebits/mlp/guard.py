"""`strict`, which checks code that means to be exact by itself, such as the built-in MLP."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from torch._ops import OpOverload

from samebits.mlp import elementary, grid, on_grid
from samebits.mode import safe
from samebits.mode.dispatch import Checked, Plan
from samebits.mode.refusal import UnsupportedError, users_frames

_VOUCHED_FOR = {module.__file__ for module in (elementary, grid, on_grid)}


class _Strict(Checked):
    def unsafe(
        self, op: OpOverload, plan: Plan, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        caller = next(users_frames(sys._getframe(1)), None)
        if plan.name in safe.SELECTING or (caller and caller.f_code.co_filename in _VOUCHED_FOR):
            return op._op(*args, **kwargs)
        raise UnsupportedError(
            "torch's own kernel for it can differ between machines. A model in src/models may "
            "use it, since that runs in the exact mode"
        )


def strict() -> AbstractContextManager[object]:
    """A block that refuses every unsafe operation, forward and backward, and changes no result.

    The functions of `on_grid`, `grid` and `elementary` pass, since their sums are on grids. So do
    `relu`, `clamp` and `max`, which can differ in nothing but the sign of a zero.
    """
    return _Strict()
