"""Tensors that say they are on a GPU and compute on the CPU, to take the rules' other branches."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from samebits.mode.kernels.tracing import STATE
from tests.mode.audit import COMPOSITE

aten = torch.ops.aten
GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
below_the_mode = _disable_current_modes
# CUDA has these for floats alone.
FOR_FLOATS = (aten.mm, aten.bmm, aten.mv, aten.dot, aten.addmm, aten.max_pool2d_with_indices)
CROSSING = (aten.copy_, aten._to_copy, aten.index, aten.index_put_)


class OnGpu(torch.Tensor):
    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        self = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=GPU)
        self.held = held
        return self

    def __repr__(self):
        return f"OnGpu({self.shape})"

    def data_ptr(self):
        return self.held.data_ptr()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return Gpu().__torch_dispatch__(op, types, args, kwargs)


class Gpu(TorchDispatchMode):
    """As CUDA does, it rejects mixed devices, and divides by a host's number as by a product."""

    def __init__(self):
        super().__init__()
        self.costs = set()

    def note_costs(self, op, args, given):
        is_masked = op.overloadpacket in (aten.index, aten.index_put_) and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if is_masked or op.overloadpacket in (
            aten._local_scalar_dense,
            aten.nonzero,
            aten._unique2,
        ):
            self.costs.add("a wait")
        if any(isinstance(x, OnGpu) and x.dtype == torch.float64 for x in given):
            self.costs.add("float64")

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.has_kernel_for_dispatch_key(COMPOSITE):
            with self:
                return op._op_dk(COMPOSITE, *args, **kwargs)
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        is_there = any(isinstance(x, OnGpu) for x in given)
        if is_there and op.overloadpacket not in CROSSING:
            assert all(isinstance(x, OnGpu) or x.ndim == 0 for x in given), f"{op} mixes devices"
        if is_there and op.overloadpacket in (aten.div, aten.div_):
            assert isinstance(args[1], OnGpu), "CUDA would multiply by the reciprocal"
        if is_there and op.overloadpacket in FOR_FLOATS:
            assert args[0].is_floating_point(), f"CUDA has no {op} for integers"
        if is_there and not STATE.is_plain:  # a kernel's first check may wait
            self.note_costs(op, args, given)
        if op.overloadpacket in (aten.copy_, aten._to_copy) and not STATE.is_plain:
            device = args[0].device if op.overloadpacket is aten.copy_ else kwargs.get("device")
            if (device or given[-1].device).type != given[-1].device.type and not (
                args[2:] == (True,) or kwargs.get("non_blocking")
            ):
                self.costs.add("a wait")
        if kwargs.get("device") is not None:
            is_there = kwargs["device"].type == "cuda"
        held_args, held_kwargs = tree_map(on_cpu, (args, kwargs))
        result = op(*held_args, **held_kwargs)
        if op._schema.is_mutable:
            return kwargs.get("out", args[0])
        return tree_map_only(torch.Tensor, OnGpu, result) if is_there else result


def on_cpu(x):
    return x.held if isinstance(x, OnGpu) else CPU if isinstance(x, torch.device) else x


def as_it_lies(x):
    return OnGpu(x) if isinstance(x, torch.Tensor) else x


def on_gpu(x):
    if isinstance(x, torch.Tensor):
        return OnGpu(x.detach().clone())
    if isinstance(x, torch.Generator):
        return x.clone_state()
    return GPU if isinstance(x, torch.device) else x
