"""A watcher below the mode, which sees every operation that the rules hand to torch."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from samebits.mode.kernels.tracing import STATE
from samebits.mode.safe import (
    COMPLEX,
    EXACT_IN_COMPLEX,
    EXACT_IN_HALVES,
    HALVES,
    MOVING,
    SELECTING,
    find_unsupported,
    plain_name,
    safety_condition,
)
from samebits.mode.sparse import PLACING, is_sparse

# The rules take these as exact, for the reasons beside their calls.
VOUCHED_FOR = {
    "_unique2", "adaptive_max_pool2d", "adaptive_max_pool3d", "copysign", "empty", "empty_like",
    "empty_permuted", "empty_strided", "fmod", "frexp", "max_pool2d_with_indices",
    "max_pool3d_with_indices", "new_empty", "new_empty_strided", "random", "resize", "resize_as",
    "signbit", "complex", "index_copy", "unique_consecutive", "unique_dim",
}  # fmt: skip
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def same(a, b):
    return bool(((a == b) | (a.isnan() & b.isnan())).all())


def is_safe(op, args, kwargs):
    """Whether torch's own kernel gives the same bits everywhere, but for the sign of a zero."""
    name = plain_name(op)
    if name not in MOVING and find_unsupported(name, args, kwargs):
        return False
    return name in SELECTING or safety_condition(op)(args, kwargs)


def is_placing(op, name, args):
    is_once = all(
        x.is_coalesced() for x in args[op._schema.is_mutable :][:1] if getattr(x, "is_sparse", 0)
    )
    return torch.Tag.pointwise in op.tags or "resize" in name or (is_once and name in PLACING)


def is_exact(op, args, kwargs):
    name = plain_name(op)
    if any(is_sparse(x) for x in tree_leaves(args)):  # torch may place values, but not add them up
        return name in MOVING or is_placing(op, name, args)
    types = {
        getattr(x, "dtype", x) for x in tree_leaves((args, kwargs)) if not isinstance(x, slice)
    }
    if not types.isdisjoint(HALVES | COMPLEX):
        is_half = types.isdisjoint(COMPLEX) and name in EXACT_IN_HALVES
        return is_half or name in EXACT_IN_COMPLEX | MOVING or "empty" in name or "resize" in name
    if name in VOUCHED_FOR or is_safe(op, args, kwargs):
        return True
    if name in ("_to_copy", "copy"):
        return bool((args[name == "copy"].abs() <= 2.0**63).all())
    if name in ("index_put", "scatter"):  # every write to a place must carry what ends up there
        written = op(args[0].clone(), *args[1:], **kwargs)
        found = (
            written.gather(*args[1:3])
            if name == "scatter"
            else torch.ops.aten.index(written, args[1])
        )
        return same(found, args[3 if name == "scatter" else 2])
    if name == "sqrt":
        return args[0].dtype == torch.float64 and same(args[0].float().double(), args[0])
    if name == "sort":
        return kwargs["stable"]
    return name == "scatter_reduce" and args[4] in ("amax", "amin")


class Audit(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.doubtful = set()

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.namespace == "aten" and op.has_kernel_for_dispatch_key(COMPOSITE):
            with self:
                return op._op_dk(COMPOSITE, *args, **kwargs)
        if not STATE.is_plain and not is_exact(op, args, kwargs):  # as in a kernel's own check
            self.doubtful.add(str(op))
        return op(*args, **kwargs)
