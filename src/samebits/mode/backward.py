"""One order for the backward pass, and so for the sum of a tensor's gradients.

Autograd runs the newest node first. But which of `f(x) + g(x)` is the newer, inside one of torch's
C++ functions, is the compiler's choice: the builds for x86 and ARM disagree in `kl_div`. So the
nodes are numbered anew, from the graph's shape alone.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.base.patching import wrap
from samebits.mode import boundary
from samebits.mode.scope import open_block

_NUMBERS = itertools.count(1 << 48)  # beyond autograd's own, so that no two nodes tie


def _renumber(roots: Iterable[Any]) -> list[Tensor]:
    """Number the nodes depth first, from left to right, and each after its arguments.

    Returns the leaves.
    """
    leaves = []
    seen: set[Any] = {None}
    pending = [(node, False) for node in roots][::-1]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            node._set_sequence_nr(next(_NUMBERS))
        elif node not in seen:
            seen.add(node)
            # A leaf keeps its number, which makes it run at once.
            if sources := node.next_functions:
                pending.append((node, True))
                pending += [(source, False) for source, _ in reversed(sources)]
            elif (leaf := getattr(node, "variable", None)) is not None:
                leaves.append(leaf)
    return leaves


def _run_in_order(run: Any, /, outputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    roots = [y.grad_fn if isinstance(y, Tensor) else y.node for y in outputs]
    if open_block():
        boundary.check_backward_inside(_renumber(roots))
    else:
        boundary.check_backward_outside(roots)
    return run(outputs, *args, **kwargs)


def order_backward_passes() -> None:
    """Wrap the call in which `backward` and `grad` end. Outside a block it runs as before."""
    wrap(torch.autograd, "_engine_run_backward", _run_in_order)
