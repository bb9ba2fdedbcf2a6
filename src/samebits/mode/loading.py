"""In edition 2, what a DataLoader yields does not depend on its workers.

Each pass over a loader gets one key. Whichever process chooses a batch's rows, or loads them, draws
from a generator seeded with that key and the batch's number, and never from the block's.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler
from torch.utils.data._utils.fetch import _IterableDatasetFetcher, _MapDatasetFetcher
from torch.utils.data.dataloader import _BaseDataLoaderIter

from samebits.arithmetic.portable import streams
from samebits.mode.scope import Block, own_block


@dataclass
class _Pass:
    key: int
    generator: torch.Generator | None  # the loader's own, from which the key came
    batches: Iterator[int] = field(default_factory=itertools.count)


class _Rows(NamedTuple):
    """What travels to a worker in place of a batch's indices."""

    index: Any
    seed: int


_PASSES: WeakKeyDictionary[object, _Pass] = WeakKeyDictionary()  # by iterator, or starting loader


@contextmanager
def _drawing_from(seed: int, replaced: torch.Generator | None = None) -> Iterator[None]:
    if (block := own_block()) is None:
        yield
        return
    before = block.generator, block.replaced
    block.generator, block.replaced = torch.Generator().manual_seed(seed), replaced
    try:
        yield
    finally:
        block.generator, block.replaced = before


def _key(loader: DataLoader[Any], block: Block) -> int:
    """A shuffle is one draw. A pass in a fixed order, or for evaluation, moves no generator."""
    sampler: Any = loader.batch_sampler
    if sampler is None or type(sampler) is BatchSampler:
        sampler = loader.sampler if sampler is None else sampler.sampler
    is_fixed = isinstance(sampler, SequentialSampler) or isinstance(loader.dataset, IterableDataset)
    if loader.generator is not None or (torch.is_grad_enabled() and not is_fixed):
        return int(
            torch.empty((), dtype=torch.int64, device="cpu").random_(generator=loader.generator)
        )
    # Such passes are counted instead, apart for each kind, until the block's generator moves on.
    state = hashlib.sha256(bytes(block.generator.get_state().tolist())).hexdigest()
    if state != block.state_at_passes:
        block.passes.clear()
        block.state_at_passes = state
    rows = None
    with suppress(TypeError, NotImplementedError):
        rows = len(loader.dataset) if isinstance(loader.dataset, Sized) else None
    kind = f"{rows} {torch.is_grad_enabled()}"
    block.passes[kind] += 1
    return streams.key(0, state, kind, block.passes[kind])


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(
        owner, name, wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    )


def _start(start: Callable[..., Any], loader: DataLoader[Any]) -> Any:
    if (block := own_block()) is None or block.edition == 1:
        return start(loader)
    own = _PASSES[loader] = _Pass(_key(loader, block), loader.generator)
    try:
        with _drawing_from(own.key, own.generator):
            iterator = start(loader)
    finally:
        del _PASSES[loader]
    _PASSES[iterator] = own
    return iterator


def _reset(
    reset: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any
) -> None:
    """With workers, torch starts the sampler a second time, and takes its first batches at once."""
    if (own := _PASSES.get(loader)) is None:
        _PASSES.pop(iterator, None)
        return reset(iterator, loader, *args, **kwargs)
    _PASSES[iterator] = own
    with _drawing_from(own.key, own.generator):
        return reset(iterator, loader, *args, **kwargs)


def _next_index(take: Callable[..., Any], iterator: _BaseDataLoaderIter) -> Any:
    if (own := _PASSES.get(iterator)) is None:
        return take(iterator)
    batch = next(own.batches)
    with _drawing_from(streams.key(own.key, "order", batch), own.generator):
        return _Rows(take(iterator), streams.key(own.key, "rows", batch))


def _fetch(fetch: Callable[..., Any], fetcher: object, index: Any) -> Any:
    if type(index) is not _Rows:
        return fetch(fetcher, index)
    with _drawing_from(index.seed):
        return fetch(fetcher, index.index)


def key_loaders() -> None:
    """Outside a block of edition 2, the hooks do nothing."""
    _wrap(DataLoader, "__iter__", _start)
    _wrap(_BaseDataLoaderIter, "_reset", _reset)
    _wrap(_BaseDataLoaderIter, "_next_index", _next_index)
    for fetcher in (_MapDatasetFetcher, _IterableDatasetFetcher):
        _wrap(fetcher, "fetch", _fetch)
