"""The mode hooks into torch's private interfaces. On an untested torch, it first tries each hook.

A hook that torch no longer calls raises nothing, and would leave results silently unprotected.
"""

import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from samebits.base.errors import SamebitsError
from samebits.mode.digests import digest

Exact = Callable[..., AbstractContextManager[None]]


def find_failed_probe(exact: Exact) -> str:
    for name, (probe, expected) in PROBES.items():
        try:
            if digest({"found": probe(exact)})[:16] != expected:
                return name
        except Exception as error:
            return f"{name} ({type(error).__name__}: {str(error).partition(chr(10))[0]})"
    return ""


def _is_refused(call: Callable[[], object]) -> bool:
    try:
        call()
    except SamebitsError:
        return True
    return False


def _probe_generators(exact: Exact) -> object:
    before = torch.default_generator.get_state()
    with exact(1):
        state, first = torch.get_rng_state(), torch.randn(5)
        torch.set_rng_state(state)
        again = torch.randn(5)
        torch.manual_seed(2)
        reseeded = nn.init.trunc_normal_(torch.randn(99), b=0.5)
    return first, again, reseeded, torch.equal(before, torch.default_generator.get_state())


def _probe_threads(exact: Exact) -> object:
    with exact(1), ThreadPoolExecutor(1) as pool:
        x = torch.randn(9, 300)
        product = pool.submit(torch.mm, x, x.T).result()
        return product, _is_refused(pool.submit(torch.randn, 1).result)


def _probe_backward(exact: Exact) -> object:
    """The older branch's gradient comes first only if the nodes were numbered anew."""
    with exact(1):
        x, order = torch.randn(3).requires_grad_(), list[int]()
        branches = [x * 2, x * 3]
        for place, branch in enumerate(branches):
            branch.register_hook(lambda _, place=place: order.append(place))
        torch.autograd.grad((branches[1] + branches[0]).sum(), x)
    return order


def _probe_training(exact: Exact) -> object:
    with exact(1):
        x, weight = torch.randn(4, 2, 6, 6), torch.randn(3, 2, 3, 3).requires_grad_()
        optimizer, seen = torch.optim.AdamW([weight], 0.1), []
        optimizer.register_step_pre_hook(lambda o, *_: seen.append(o.param_groups[0]["foreach"]))
        for _ in range(2):
            y = nn.functional.layer_norm(nn.functional.conv2d(x, weight), [4])
            y = nn.functional.scaled_dot_product_attention(y, y, nn.functional.gelu(y), None, 0.1)
            nn.functional.cross_entropy(y.flatten(1), torch.arange(4)).backward()
            optimizer.step()
    return weight, seen


def _probe_failed_step(exact: Exact) -> object:
    optimizer = torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    with exact(1), suppress(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    return optimizer.param_groups[0]["foreach"]


def _probe_workers(exact: Exact) -> object:
    def batches(context: str) -> Iterator[Any]:
        loader = DataLoader[Any](
            [5],  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=lambda _: torch.randn(5).tolist(),
            num_workers=1,
            multiprocessing_context=context,
            generator=torch.Generator().manual_seed(1),
        )
        return iter(loader)

    with warnings.catch_warnings(action="ignore"):  # Python's, about forking beside threads
        with exact(1):
            works = _is_refused(lambda: batches("spawn"))
        if "fork" in multiprocessing.get_all_start_methods():
            outside = batches("fork")
            with exact(1):
                works &= _is_refused(lambda: next(outside))
                works &= digest({"drawn": list(batches("fork"))})[:16] == _IN_A_WORKER
    return works


def _probe_loader_keys(exact: Exact) -> object:
    def rows(workers: int) -> list[Any]:
        with exact(1), warnings.catch_warnings(action="ignore"):
            loader = DataLoader[Any](
                range(9),  # type: ignore[arg-type]
                shuffle=True,
                collate_fn=lambda rows: [*rows, int(torch.randint(999, ()))],
                num_workers=workers,
                multiprocessing_context="fork" if workers else None,
            )
            return [*loader, int(torch.randint(999, ()))]

    return rows(0), rows(1 if "fork" in multiprocessing.get_all_start_methods() else 0)


_IN_A_WORKER = "50ad0acd49be08ee"

PROBES: dict[str, tuple[Callable[[Exact], object], str]] = {
    "the hook on generators": (_probe_generators, "a7544aeffbe7553a"),
    "the hook on threads": (_probe_threads, "e7a6d0bcae23c54d"),
    "the order of backward passes": (_probe_backward, "c53852a925dd44de"),
    "the digest of two training steps": (_probe_training, "5d38c8533957b078"),
    "the hook on a failed step": (_probe_failed_step, "c883ff21dd7ccbce"),
    "the hook on DataLoader": (_probe_workers, "b6c54f68976af20a"),
    "the keys of a DataLoader's batches": (_probe_loader_keys, "5967d497a48896cd"),
}
