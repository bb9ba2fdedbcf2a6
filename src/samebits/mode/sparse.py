"""Sparse tensors. torch works out where the values lie, and the rules here compute them.

Repeated entries are first added up in the order given. A product's terms are rounded, and then
added in the order of their columns.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from samebits.mode.numerics.products import sparse_product
from samebits.mode.numerics.sums import axes, scattered_total, total
from samebits.mode.refusal import UnsupportedError, require
from samebits.mode.rules.linear import check_factors, scale_and_add
from samebits.mode.rules.registry import rule, rule_for
from samebits.mode.safe import Args, Kwargs, is_defined_cast

LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
_PREFIX = "sparse "  # of these rules' names in the table
_rule = partial(rule, prefix=_PREFIX)
# These only move values, once no entry is repeated.
PLACING = frozenset(
    """
    _to_copy copy copy_sparse_to_sparse _to_dense _to_sparse _to_sparse_csr _to_sparse_csc
    sparse_mask _sparse_mask_projection _sparse_broadcast_to resize_as_sparse
    """.split()  # noqa: SIM905
)


def is_sparse(x: object) -> bool:
    return isinstance(x, Tensor) and x.layout in LAYOUTS


def compute(
    within: Callable[..., Any], op: OpOverload, name: str, args: Args, kwargs: Kwargs
) -> Any:
    """Run `op` on sparse tensors. `within` makes a call in the mode."""
    if name == "_coalesce":
        return _coalesce(args[0])
    if name == "empty_like":
        return torch.zeros_like(*args, **kwargs)
    if name == "resize_as":
        return op(*args, **kwargs)
    if name == "_to_copy":
        return _convert(partial(within, op), *args, **kwargs)
    if name in PLACING:  # a target and a mask are read for their places alone
        source = 1 if op._schema.is_mutable else 0
        return op(*args[:source], _coalesce_if_coo(args[source]), *args[source + 1 :], **kwargs)
    if torch.Tag.pointwise in op.tags and "out" not in kwargs:
        return _pointwise(within, op, name, args, kwargs)
    if (function := rule_for(op, _PREFIX)) is None:
        raise UnsupportedError("it has no exact form for sparse tensors. Use to_dense()")
    return function(*args, **kwargs)


def _convert(convert: Callable[..., Tensor], x: Tensor, **options: Any) -> Tensor:
    if is_defined_cast(x, options.get("dtype")):
        return torch.ops.aten._to_copy(x, **options)
    own = x if x.is_sparse else _coalesce(x)
    values = convert(own._values(), dtype=options["dtype"], device=options.get("device"))
    indices = own._indices().to(values.device)
    found = _coo(indices, values, x.shape, is_coalesced=own.is_coalesced())
    return _to_layout(found, x.layout)


def _coo(indices: Tensor, values: Tensor, shape: Sequence[int], *, is_coalesced: bool) -> Tensor:
    return torch.sparse_coo_tensor(
        indices, values, tuple(shape), check_invariants=False, is_coalesced=is_coalesced
    )


def _flat_indices(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """Return each entry's place in row-major order, and check that it is in range."""
    keys = indices.new_zeros(indices.shape[1])
    for index, size in zip(indices, shape, strict=False):
        require((index >= 0) & (index < size), "a sparse tensor's index is out of its range")
        keys = keys * size + index
    return keys


def _coalesce(x: Tensor) -> Tensor:
    """Return `x` as a COO tensor with its entries in row-major order, each once."""
    x = x.detach() if x.is_sparse else x.detach().to_sparse_coo()
    if x.is_coalesced():
        return x
    indices, values = x._indices(), x._values()
    keys, entries = torch.unique(_flat_indices(indices, x.shape), return_inverse=True)
    order = torch.arange(len(entries), device=x.device)
    firsts = torch.zeros_like(keys).scatter_reduce_(0, entries, order, "amin", include_self=False)
    sums = _sum_rows(values, entries, len(keys))
    return _coo(indices[:, firsts], sums, x.shape, is_coalesced=True)


def _sum_rows(values: Tensor, index: Tensor, size: int) -> Tensor:
    if not values.is_floating_point() and not values.is_complex():
        return values.new_zeros(size, *values.shape[1:]).index_add_(0, index, values)
    if values.dtype not in (torch.float32, torch.float64):
        raise UnsupportedError(f"it sums a sparse tensor of {values.dtype}. Use float32")
    return scattered_total(values, index, size)


def _coalesce_if_coo(x: Any) -> Any:
    return _coalesce(x) if isinstance(x, Tensor) and x.is_sparse else x


def _to_layout(x: Tensor, layout: torch.layout) -> Tensor:
    return x if x.layout == layout else x.to_sparse(layout=layout)


def _values_at(indices: Tensor, shape: torch.Size, x: Tensor) -> Tensor:
    if not is_sparse(x):
        return x.expand(shape)[tuple(indices)] if x.ndim else x
    if x.shape != shape:
        raise UnsupportedError("it broadcasts a sparse tensor. Use to_dense()")
    own, wanted = _coalesce(x), _flat_indices(indices, shape)
    keys, values = _flat_indices(own._indices(), shape), own._values()
    places = torch.searchsorted(keys, wanted)
    places.masked_fill_(torch.cat([keys, keys.new_full([1], -1)])[places] != wanted, len(keys))
    return torch.cat([values, values.new_zeros(1, *values.shape[1:])])[places]


def _pointwise(
    within: Callable[..., Any], op: OpOverload, name: str, args: Args, kwargs: Kwargs
) -> Tensor:
    x, is_in_place = args[0], op._schema.is_mutable
    is_scaled = name in ("div", "neg") and not any(getattr(y, "ndim", 0) for y in args[1:])
    if is_in_place and is_scaled and x.is_sparse and not kwargs.get("rounding_mode"):
        within(op, x._values(), *tree_map_only(Tensor, _to_dense, tuple(args[1:])))
        return x
    is_update = name in ("add", "sub") and not is_sparse(x)
    if is_update:  # as an optimizer's, which must leave the other rows alone
        result, pattern = x if is_in_place else x.to(torch.result_type(*args), copy=True), args[1]
    else:
        copies = tree_map_only(Tensor, lambda y: _coalesce_if_coo(y).clone(), tuple(args))
        memory = copies[0].values() if is_in_place and is_sparse(x) else None
        result = pattern = op(*copies, **kwargs)
    if not is_sparse(pattern):
        raise UnsupportedError("it has no exact form for sparse tensors. Use to_dense()")
    indices = _coalesce(pattern)._indices()
    picked = tree_map_only(Tensor, partial(_values_at, indices, result.shape), tuple(args))
    values = within(op, *picked, **kwargs)
    if is_update:
        result[tuple(indices)] = values
        return result
    result = _to_layout(_coo(indices, values, result.shape, is_coalesced=True), result.layout)
    if memory is None:
        return result
    # Where torch keeps the values' memory, which other tensors may share, so must this.
    is_kept = memory.is_set_to(pattern._values() if x.is_sparse else pattern.values())
    has_no_repeats = not x.is_sparse or x.is_coalesced()
    if is_kept and has_no_repeats and _coalesce(x)._indices().equal(indices):
        x.values().copy_(result.values())
        return x
    return x.resize_as_sparse_(result).copy_(result)


def _to_dense(x: Tensor) -> Tensor:
    return _coalesce_if_coo(x).to_dense()


def _entries(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a matrix's rows, columns and values."""
    if (own := _coalesce(x)).dense_dim() or x.dtype not in (torch.float32, torch.float64):
        raise UnsupportedError("only a plain sparse matrix of float32 or float64 has an exact form")
    _flat_indices(own._indices(), x.shape)
    return own._indices()[0], own._indices()[1], own._values()


@_rule("mm", "_sparse_sparse_matmul")
def mm(a: Tensor, b: Tensor) -> Tensor:
    check_factors(a, b, 2, 2)
    if not is_sparse(a):
        return mm(_coalesce(b).t(), a.t()).t().contiguous()
    rows, columns, values = _entries(a)
    if not is_sparse(b):
        return sparse_product(rows, columns, values, len(a), b)
    others = _entries(b)
    first, end = (torch.searchsorted(others[0].contiguous(), columns + n) for n in (0, 1))
    left = torch.repeat_interleave(counts := end - first)
    right = torch.arange(len(left), device=a.device) + (end - counts.cumsum(0))[left]
    indices, terms = torch.stack([rows[left], others[1][right]]), values[left] * others[2][right]
    found = _coo(indices, terms, (len(a), b.shape[1]), is_coalesced=False)
    return _to_layout(_coalesce(found), a.layout if a.is_sparse else torch.sparse_csr)


@_rule("mv")
def mv(a: Tensor, b: Tensor) -> Tensor:
    check_factors(a, b, 2, 1)
    return mm(a, b.unsqueeze(1)).squeeze(1)


@_rule("bmm")
def bmm(a: Tensor, b: Tensor) -> Tensor:
    check_factors(a, b, 3, 3)
    return torch.stack([mm(a[n], b[n]) for n in range(len(a))])


@_rule("addmm", "_sparse_addmm")
def addmm(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    if is_sparse(x) or (is_sparse(a) and is_sparse(b)):
        raise UnsupportedError("its result is sparse. Take the product and the sum apart")
    return scale_and_add(mm(a, b), x, beta, alpha)


@_rule("sparse_sampled_addmm")
def sampled_addmm(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    check_factors(a, b, 2, 2)
    require(x.shape == (len(a), b.shape[1]), "the sparse matrix does not have the product's shape")
    rows, columns, values = _entries(x)
    values = scale_and_add(total(a[rows] * b.t()[columns], 1), values, beta, alpha)
    found = _coo(torch.stack([rows, columns]), values, x.shape, is_coalesced=True)
    return _to_layout(found, x.layout)


@_rule("sum", "_sparse_sum", "_sparse_csr_sum")
def sum_(x: Tensor, dims: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    own = _coalesce(x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64)))
    indices, values, rank = own._indices().clone(), own._values(), own.sparse_dim()
    summed = axes(x, dims)
    if inner := [n - rank + 1 for n in summed if n >= rank]:
        values = total(values, inner, keepdim)
    if not keepdim and set(range(rank)) <= set(summed):
        return _sum_rows(values, indices.new_zeros(len(values)), 1)[0]
    kept = [n for n in range(x.ndim) if keepdim or n not in summed]
    indices[[n for n in summed if n < rank]] = 0
    shape = [1 if n in summed else x.shape[n] for n in kept]
    found = _coo(indices[[n for n in kept if n < rank]], values, shape, is_coalesced=False)
    return _to_layout(_coalesce(found), x.layout)


@_rule("_sparse_sum_backward")
def sum_backward(grad: Tensor, x: Tensor, dims: Sequence[int]) -> Tensor:
    spread, indices = _to_dense(grad), _coalesce(x)._indices()
    for axis in axes(x, dims):
        spread = spread.unsqueeze(axis)
    return _coo(indices, spread.expand(x.shape)[tuple(indices)], x.shape, is_coalesced=True)
