"""torch.distributed's reductions, in the order of the ranks.

A backend's own order depends on its algorithm, and so on the size of the tensor and the network.
Here each process reduces one slice, which moves as many bytes as a ring does.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from samebits.mode.refusal import UnsupportedError
from samebits.mode.rules.registry import rule

_AVERAGE = 1
# By the numbers of c10d's ReduceOp.
_STEPS: dict[int, Callable[[Tensor, Tensor], Tensor]] = {
    0: torch.add,
    _AVERAGE: torch.add,
    2: torch.mul,
    3: torch.minimum,
    4: torch.maximum,
    5: torch.bitwise_and,
    6: torch.bitwise_or,
    7: torch.bitwise_xor,
}


def _reduce_own_slice(x: Tensor, group: Any, how: Any) -> Tensor:
    """Return this rank's slice of `x`, which has one for each rank, reduced over all ranks."""
    if how.op() not in _STEPS or x.is_sparse:
        raise UnsupportedError("it scales its terms, or they are sparse. Use a dense ReduceOp.SUM")
    sent = x.detach().contiguous().view(group.size(), -1)
    received = torch.empty_like(sent)
    dist.all_to_all_single(received.view(torch.uint8), sent.view(torch.uint8), group=group)
    is_half = x.is_floating_point() and x.element_size() < 4
    total = reduce(_STEPS[how.op()], received.float() if is_half else received)
    if how.op() == _AVERAGE:
        total = total / total.new_tensor(group.size())
    return total.to(x.dtype)


def _all_reduce(x: Tensor, boxed: Any, how: Any) -> Tensor:
    group = dist.ProcessGroup.unbox(boxed)
    if not x.numel():
        return x
    padded = torch.cat([x.detach().flatten(), x.new_zeros(-x.numel() % group.size())])
    own = _reduce_own_slice(padded, group, how).view(torch.uint8)
    dist.all_gather(list(padded.view(torch.uint8).chunk(group.size())), own, group=group)
    return padded[: x.numel()].view(x.shape)


def _finished_work(tensors: Sequence[Tensor]) -> Any:
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(list(tensors))
    return torch._C._distributed_c10d._create_work_from_future(future).boxed()


@rule("c10d::allreduce_coalesced_")
def all_reduce_several(tensors: list[Tensor], group: Any, how: Any, *_: Any) -> Any:
    for x in tensors:
        x.detach().copy_(_all_reduce(x, group, how))
    return _finished_work(tensors)


@rule("c10d::allreduce_")
def all_reduce(tensors: list[Tensor], group: Any, how: Any, *_: Any) -> Any:
    return tensors, all_reduce_several(tensors, group, how)


@rule("c10d::reduce_")
def reduce_to_root(tensors: list[Tensor], group: Any, how: Any, root: int, *_: Any) -> Any:
    for x in tensors:
        total = _all_reduce(x, group, how)
        if dist.ProcessGroup.unbox(group).rank() == root:
            x.detach().copy_(total)
    return _finished_work(tensors)


@rule("c10d::_reduce_scatter_base_")
def reduce_scatter_tensor(out: Tensor, x: Tensor, group: Any, how: Any, *_: Any) -> Any:
    out.detach().copy_(_reduce_own_slice(x, dist.ProcessGroup.unbox(group), how).view(out.shape))
    return out, _finished_work([out])


@rule("c10d::reduce_scatter_")
def reduce_scatter(
    outs: list[Tensor], parts: list[list[Tensor]], group: Any, how: Any, *_: Any
) -> Any:
    for out, own in zip(outs, parts, strict=True):
        reduce_scatter_tensor(out, torch.stack(own), group, how)
    return outs, _finished_work(outs)
