"""torch's CUDA kernels: each is its CPU form on the card's memory, with NVIDIA's differences."""

import ctypes
import sys
import traceback
import warnings
from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten
DRIVER = ctypes.CDLL("libcuda.so.1")
DRIVER.imitation_offset.restype = ctypes.c_size_t
OFFSET, CPU = DRIVER.imitation_offset(), torch.device("cpu")
LIBRARY, CALLBACKS = torch.library.Library("aten", "IMPL"), []
COMPUTED_TYPES = set()


def names(text):
    return set(text.split())


WITHOUT_KERNEL = names("""
    empty empty_strided as_strided view _reshape_alias resize set unfold view_as_real
    view_as_complex record_stream is_set_to _local_scalar_dense _efficientzerotensor _to_sparse
    _to_sparse_csr _to_sparse_csc
""")
WAITING = names("""
    nonzero masked_select _unique _unique2 unique_dim unique_consecutive equal bincount
    repeat_interleave
""")
FOR_FLOATS = names("mm bmm mv dot addmm max_pool2d_with_indices")
TAKING_HOST_NUMBERS = names("masked_fill fill index_fill where floor_divide rsub")
WITH_SPARSE_KERNELS = (
    *(aten.add.Tensor, aten.add_.Tensor, aten.mul.Tensor),
    *(aten.sparse_mask.default, aten._sparse_mask_projection.default),
)
INDEXING = names("index _index_put_impl")
KEEPING_NANS = names("""
    cat copysign flip gather index _index_put_impl index_select masked_fill masked_scatter
    masked_select roll scatter sort take where fill tril triu
""")


def on_host(x, device=CPU):
    """The same memory."""
    if isinstance(x, torch.device):
        return device
    if isinstance(x, torch.Generator):
        return None
    if not isinstance(x, torch.Tensor) or not x.is_cuda:
        return x
    if device != CPU:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)
    found, size = torch.empty(x.shape, dtype=x.dtype, device=CPU), x.untyped_storage().nbytes()
    if x.numel():
        address = x.untyped_storage().data_ptr() + OFFSET
        storage = torch._C._construct_storage_from_data_pointer(address, CPU, size)
        found.set_(storage, x.storage_offset(), x.shape, x.stride())
        torch._C._set_conj(found, x.is_conj())
        torch._C._set_neg(found, x.is_neg())
    return found


def with_one_nan(x):
    if x.is_floating_point() and x.itemsize <= 4 and (is_nan := x.isnan()).any():
        bits = x.view(torch.int32 if x.itemsize == 4 else torch.int16)
        bits.masked_fill_(is_nan, torch.iinfo(bits.dtype).max)
    return x


def converted(x, dtype):
    """PTX's cvt saturates. torch reaches uint8 through int64, and int8 and int16 through int32."""
    if not x.is_floating_point() or dtype.is_floating_point or dtype.is_complex:
        return with_one_nan(x.to(dtype)) if x.dtype != dtype else x
    if dtype == torch.bool:
        return x != 0
    wide = torch.int64 if dtype in (torch.int64, torch.uint8) else torch.int32
    limits, values = torch.iinfo(wide), x.double()
    found = values.nan_to_num(0.0).clamp(min=limits.min).to(wide)
    found[values >= limits.max] = limits.max
    found[values.isnan()] = 0 if wide == torch.int32 and x.itemsize <= 4 else limits.min
    return found.to(dtype)


def submit(work):
    """Now, or whenever the graph that is being captured is replayed."""
    if not DRIVER.imitation_is_capturing():
        return work()

    @ctypes.CFUNCTYPE(ctypes.c_int)
    def replay():
        try:
            beneath_everything(work)
        except Exception:
            traceback.print_exc()
            return 1
        return 0

    CALLBACKS.append(replay)
    assert not DRIVER.imitation_capture(replay, stream())


def stream():
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)


def copy(target, source, non_blocking=False):
    if target.is_cuda and source.is_cuda:
        to, values = on_host(target), on_host(source)
        submit(lambda: to.copy_(converted(values, to.dtype).clone()))
        return target
    assert not DRIVER.imitation_is_capturing(), "a copy to or from the host, in a graph"
    if not non_blocking:
        torch.cuda.current_stream().synchronize()
    if target.is_cuda:
        on_host(target).copy_(source)
    elif not non_blocking:  # torch then converts on the host
        target.copy_(on_host(source))
    elif target.is_pinned() and target.is_contiguous() and target.numel():
        values = converted(on_host(source), target.dtype).expand_as(target).contiguous()
        sizes = map(ctypes.c_size_t, (target.data_ptr(), values.data_ptr(), target.nbytes))
        DRIVER.cudaMemcpyAsync(*sizes, 0, stream())
    else:
        target.copy_(converted(on_host(source), target.dtype))
    return target


def require_usable(op, name, args, tensors, device):
    takes_numbers = torch.Tag.pointwise in op.tags or name in TAKING_HOST_NUMBERS
    others = [x for x in tensors if x.device != device and (x.ndim or not takes_numbers)]
    if others and not (name in INDEXING and args[0].is_cuda) and "_foreach" not in name:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    if name in FOR_FLOATS and not (args[0].is_floating_point() or args[0].is_complex()):
        raise RuntimeError(f"{op} is not implemented for {args[0].dtype}")
    indices = [x for x in args[1] if x is not None] if name in INDEXING else []
    if name in WAITING or any(x.dtype == torch.bool or x.is_cpu for x in indices):
        torch.cuda.current_stream().synchronize()


def compute(op, name, *args, **kwargs):
    given = tree_leaves((args, kwargs))
    tensors = [x for x in given if isinstance(x, torch.Tensor)]
    device = next((x.device for x in tensors if x.is_cuda), None) or kwargs["device"]
    require_usable(op, name, args, tensors, device)
    COMPUTED_TYPES.update(x.dtype for x in tensors if x.is_cuda)
    is_by_number = name == "div" and not getattr(args[1], "is_cuda", False)
    if is_by_number and not kwargs.get("rounding_mode") and args[0].is_floating_point():
        factor = torch.tensor(float(args[1]), dtype=args[0].dtype, device=CPU).reciprocal()
        multiply = torch.Tensor.mul_ if op._schema.name.endswith("_") else torch.mul
        return multiply(args[0], factor, **({"out": kwargs["out"]} if "out" in kwargs else {}))
    if name.startswith("cudnn_batch_norm"):
        return torch._decomp.decomposition_table[op](*args, **kwargs)
    if DRIVER.imitation_is_capturing():
        return captured(op, name, args, kwargs, device)
    host_args, host_kwargs = tree_map(on_host, (args, kwargs))
    originals = dict(zip(map(id, tree_leaves((host_args, host_kwargs))), given, strict=True))

    def to_card(x):
        x = x if name in KEEPING_NANS else with_one_nan(x)
        if (found := originals.get(id(x))) is None:
            found = new_like(x, device)
        elif found.numel():
            return found
        on_host(found.resize_(x.shape) if found.shape != x.shape else found).copy_(x)
        return found

    return tree_map_only(torch.Tensor, to_card, call(op, host_args, host_kwargs))


def call(op, args, kwargs):
    """Python is handed a plain number where the operation took it as a tensor."""
    kinds = [str(argument.type) for argument in op._schema.arguments]
    pairs = zip(kinds, args, strict=False)
    has_number = any(kind == "Tensor" and isinstance(x, int | float) for kind, x in pairs)
    return (op.overloadpacket if has_number else op)(*args, **kwargs)


def new_like(x, device):
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)


def captured(op, name, args, kwargs, device):
    """The memory holds no values yet, so the meta device says what the results are like."""
    meta_args, meta_kwargs = tree_map(partial(on_host, device=torch.device("meta")), (args, kwargs))
    pairs = zip(*map(tree_leaves, ((meta_args, meta_kwargs), (args, kwargs))), strict=True)
    originals = {id(meta): x for meta, x in pairs}

    def to_card(x):
        found = originals[id(x)] if id(x) in originals else new_like(x, device)
        return found if found.shape == x.shape else found.resize_(x.shape)

    shaped = None if name == "_assert_async" else call(op, meta_args, meta_kwargs)
    results = tree_map_only(torch.Tensor, to_card, shaped)
    host_args, host_kwargs, targets = tree_map(on_host, (args, kwargs, results))

    def work():
        for to, x in zip(
            *map(tree_leaves, (targets, call(op, host_args, host_kwargs))), strict=True
        ):
            if x is not None:
                to.copy_(x if name in KEEPING_NANS else with_one_nan(x))

    submit(work)
    return results


def beneath_everything(function, /, *args, **kwargs):
    """As compiled code is, out of sight of every mode, and of replay's tracer."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
        ):
            return function(*args, **kwargs)
    finally:
        sys.settrace(tracer)


# torch seems to call it, and replay passes over frames whose files are named so.
beneath_everything.__code__ = beneath_everything.__code__.replace(co_filename="<a kernel>")


def on_sparse(op, *args, **kwargs):
    def moved(x, device):
        if not x.is_sparse:
            return x.to(device)
        parts = x._indices().to(device), x._values().to(device), x.shape
        return torch.sparse_coo_tensor(*parts, is_coalesced=x.is_coalesced())

    result = call(op, tree_map_only(torch.Tensor, partial(moved, device=CPU), args), kwargs)
    result = moved(result, args[0].device)
    return args[0].copy_(result) if op._schema.is_mutable else result


def install():
    # NVIDIA's libraries are not imitated. Outside the mode, these take the CPU's path.
    for kind in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
    with warnings.catch_warnings(action="ignore"):
        LIBRARY.impl("copy_", partial(beneath_everything, copy), "CUDA")
        for op in WITH_SPARSE_KERNELS:
            LIBRARY.impl(op, partial(beneath_everything, on_sparse, op), "SparseCUDA")
        kernels = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
        for full in [*kernels, "aten::convolution"]:
            namespace, _, rest = full.partition("::")
            packet, _, overload = rest.partition(".")
            name = packet.removesuffix("_")
            if namespace == "aten" and name not in (*WITHOUT_KERNEL, "copy"):
                op = getattr(getattr(aten, packet), overload or "default")
                LIBRARY.impl(op, partial(beneath_everything, compute, op, name), "CUDA")
