"""The operations whose result IEEE 754, or integer arithmetic, fixes on every device.

Names are ATen's. Each stands for all its overloads, in place and with `out=` too.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

Args = Sequence[Any]
Kwargs = Mapping[str, Any]
Condition = Callable[[Args, Kwargs], bool]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These look at a tensor or move its values, so they suit any type.
MOVING = _names("""
    alias as_strided as_strided_copy as_strided_scatter detach diagonal diagonal_copy expand
    expand_copy lift_fresh lift_fresh_copy narrow_copy permute permute_copy select slice split
    split_with_sizes split_with_sizes_copy squeeze squeeze_copy t t_copy transpose transpose_copy
    unbind unbind_copy unfold unfold_copy unsafe_split unsafe_split_with_sizes unsqueeze
    unsqueeze_copy view view_copy alias_copy _reshape_alias _unsafe_view set
    block_diag cat channel_shuffle clone constant_pad_nd diag_embed diagonal_backward
    diagonal_scatter embedding flip gather im2col index _unsafe_index index_fill index_select
    masked_fill masked_scatter masked_scatter_backward masked_select pixel_shuffle pixel_unshuffle
    reflection_pad1d reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d
    replication_pad2d replication_pad3d roll rot90 select_backward select_scatter slice_backward
    slice_scatter stack take tril triu where _pack_padded_sequence
    eye fill full full_like new_full new_ones new_zeros ones ones_like scalar_tensor tril_indices
    triu_indices zero zeros zeros_like _new_zeros_with_same_feature_meta
    _local_scalar_dense _has_compatible_shallow_copy_type _has_same_storage_numel is_same_size
    is_pinned is_set_to _pin_memory record_stream _assert_async _assert_scalar
    _assert_tensor_metadata _linalg_check_errors sym_numel sym_size sym_storage_offset sym_stride
    _nested_tensor_from_mask_left_aligned view_as_complex view_as_real _conj _neg_view
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors sparse_compressed_tensor
    _indices _values indices values crow_indices col_indices ccol_indices row_indices _nnz
    sparse_dim dense_dim _dimI _dimV is_coalesced _coalesced sparse_resize sparse_resize_and_clear
    _convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo
    _validate_compressed_sparse_indices
""")
MOVING |= {
    f"c10d::{name}"
    for name in _names("""
        _allgather_base allgather allgather_coalesced allgather_into_tensor_coalesced alltoall
        alltoall_base barrier broadcast check_for_nan gather gather_into_tensor monitored_barrier
        recv recv_any_source scatter send
    """)
}
# Their codecs work in integers. Those for a card, and for AVIF and HEIC, have other names.
MOVING |= {
    f"image::{name}"
    for name in _names("""
        read_file write_file decode_image decode_png decode_jpeg decode_gif decode_webp encode_png
        encode_jpeg
    """)
}
# Of those, these convert their second argument to the type of the first.
CASTING = _names("as_strided_scatter diagonal_scatter fill select_scatter slice_scatter")

# These compare, or round at most once. In argmax and argmin the first of equals wins.
_ALWAYS = _names("""
    abs ceil floor frac leaky_relu leaky_relu_backward mul nan_to_num neg nextafter reciprocal sgn
    sign trunc heaviside threshold threshold_backward _prelu_kernel
    all any argmax argmin bucketize count_nonzero eq equal ge gt isin isinf isnan isneginf isposinf
    le lt ne nonzero nonzero_static searchsorted _is_all_true _is_any_true
    logical_and logical_not logical_or logical_xor bitwise_and bitwise_not bitwise_or bitwise_xor
    bitwise_left_shift bitwise_right_shift __lshift__ __rshift__ __ilshift__ __irshift__ gcd lcm
    _to_sparse _to_sparse_csr _to_sparse_csc
    _foreach_abs _foreach_mul _foreach_neg _foreach_reciprocal _foreach_sign _foreach_zero
""")

# Safe but for which zero wins when 0.0 meets -0.0.
SELECTING = _names("""
    amax amin aminmax clamp clamp_max clamp_min cummax cummin fmax fmin hardtanh max maximum min
    minimum relu _foreach_clamp_max _foreach_clamp_min _foreach_maximum _foreach_minimum
""")

_ON_INTEGERS = SELECTING | _names("""
    addcmul arange bincount cumprod cumsum index_add nansum pow prod scatter_add scatter_reduce
    signbit sum trace _unique _unique2 unique_consecutive unique_dim
""")
# CUDA has no products of integers, and divides them by zero without a word.
_ON_A_CPUS_INTEGERS = _names("addmm bmm dot floor_divide fmod mm mv remainder")

_TYPES = frozenset([
    None, torch.float32, torch.float64, torch.bool, torch.int8, torch.int16, torch.int32,
    torch.int64, torch.uint8, torch.uint16, torch.uint32, torch.uint64,
])  # fmt: skip
HALVES = frozenset([torch.bfloat16, torch.float16])
COMPLEX = frozenset([torch.complex64, torch.complex128])
ALL_TYPES = _TYPES | HALVES | COMPLEX

# In those types too, these round nothing.
EXACT_IN_HALVES = _ALWAYS - _names("""
    leaky_relu leaky_relu_backward mul reciprocal _prelu_kernel _foreach_mul _foreach_reciprocal
""")
EXACT_IN_COMPLEX = _names("""
    all any conj_physical _conj_physical copy _to_copy count_nonzero eq equal isinf isnan ne neg
    nonzero _foreach_neg _foreach_zero
""")


PLAIN_CLASSES = {Tensor, torch.nn.Parameter}
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd  # written in other operations


@cache
def plain_name(op: OpOverload) -> str:
    """Return `add` for aten::add_.Tensor. Names from other libraries keep their prefix."""
    name = op._schema.name.removeprefix("aten::")
    return name if name.endswith("__") else name.removesuffix("_")


def safety_condition(op: OpOverload) -> Condition:
    """Return the test of whether a call of `op`, with supported types, is safe."""
    name = plain_name(op)
    if name in ("view", "view_copy") and op._schema.overload_name.startswith("dtype"):
        return _shows_no_nan
    if name in CASTING:
        return lambda args, kwargs: (
            not isinstance(args[1], Tensor) or is_defined_cast(args[1], args[0].dtype)
        )
    if name in MOVING or name in _ALWAYS or name.startswith("profiler::"):
        return always
    if "Tensor" not in str(op._schema):  # such as a library's question about its own version
        return always
    return _CONDITIONS.get(name, _on_integers if name in _ON_INTEGERS else never)


def find_unsupported(
    name: str, args: Args, kwargs: Kwargs, types: Container[Any] = _TYPES
) -> str | None:
    """Name the type, layout or device in a call that the mode cannot compute with, if any."""
    if kwargs.get("dtype") not in types:
        return str(kwargs["dtype"])
    if name == "_to_copy" or name == "copy":  # widening stored half-precision weights is exact
        args = args[:1] if name == "copy" or args[0].layout is not torch.strided else ()
    for arg in (*args, kwargs["out"]) if "out" in kwargs else args:
        if isinstance(arg, Tensor):
            if arg.dtype not in types:
                return str(arg.dtype)
            if arg.layout is not torch.strided:
                return str(arg.layout)
            if not (arg.is_cpu or arg.is_cuda or arg.is_meta):
                return f"the device {arg.device}"
            if type(arg) not in PLAIN_CLASSES and _dispatches(arg):
                return f"a {type(arg).__name__}, which has its own kernels"
        elif isinstance(arg, list):
            if found := find_unsupported("", arg, {}, types):
                return found
        elif isinstance(arg, complex) and torch.complex64 not in types:
            return "complex numbers"
    return None


def _dispatches(x: Tensor) -> bool:
    return torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python)


def always(args: Args, kwargs: Kwargs) -> bool:
    return True


def never(args: Args, kwargs: Kwargs) -> bool:
    return False


def _is_float(value: object) -> bool:
    if isinstance(value, Tensor | torch.dtype):
        return (value.dtype if isinstance(value, Tensor) else value).is_floating_point
    return any(map(_is_float, value)) if isinstance(value, list) else isinstance(value, float)


def _on_integers(args: Args, kwargs: Kwargs) -> bool:
    return not any(map(_is_float, (*args, *kwargs.values())))


def _on_a_cpus_integers(args: Args, kwargs: Kwargs) -> bool:
    return _on_integers(args, kwargs) and not any(getattr(arg, "is_cuda", False) for arg in args)


def _is_unscaled(args: Args, kwargs: Kwargs) -> bool:
    """With `alpha`, some processors fuse the multiply and the add."""
    alpha = args[2] if len(args) > 2 else kwargs.get("alpha", 1)
    return alpha in (1, -1) or _on_integers(args, kwargs)


def _is_true_division(args: Args, kwargs: Kwargs) -> bool:
    """CUDA multiplies by the reciprocal of a divisor that is on the host."""
    if kwargs.get("rounding_mode"):
        return _on_a_cpus_integers(args, kwargs)
    return all(isinstance(arg, Tensor) for arg in args) and args[0].device == args[1].device


def is_defined_cast(source: object, target: torch.dtype | None) -> bool:
    """Return False for floats to integers, where C leaves an overflow's result open."""
    return target in (None, torch.bool) or _is_float(target) or not _is_float(source)


def _shows_no_nan(args: Args, kwargs: Kwargs) -> bool:
    """For a view as another type: x86, ARM and CUDA each make a NaN with other bits."""
    x, dtype = args
    return dtype == x.dtype or not x.is_floating_point() or x.is_meta or not x.isnan().any()


def _has_distinct_targets(args: Args, kwargs: Kwargs) -> bool:
    """For index_put: if an index can repeat, it must not matter which write comes last."""
    x, indices, values, *accumulate = args
    if [index.dtype for index in indices if index is not None] == [torch.bool]:
        return True
    return not x.is_floating_point() if any(accumulate) else values.numel() == 1


_CONDITIONS: dict[str, Condition] = {
    **dict.fromkeys(["add", "sub", "rsub", "_foreach_add", "_foreach_sub"], _is_unscaled),
    **dict.fromkeys(["index_put", "_index_put_impl", "_unsafe_index_put"], _has_distinct_targets),
    **dict.fromkeys(_ON_A_CPUS_INTEGERS, _on_a_cpus_integers),
    "div": _is_true_division,
    "round": lambda args, kwargs: not kwargs.get("decimals"),
    "copy": lambda args, kwargs: is_defined_cast(args[1], args[0].dtype),
    "_to_copy": lambda args, kwargs: is_defined_cast(args[0], kwargs.get("dtype")),
    "scatter": lambda args, kwargs: not isinstance(args[3], Tensor) and "reduce" not in kwargs,
}
