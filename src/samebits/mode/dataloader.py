"""What a DataLoader yields does not depend on its workers.

Each pass over a loader gets one key. Whichever process chooses a batch's rows, or loads them, draws
from a generator seeded with that key and the batch's number, and never from the block's.
"""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sized
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from numbers import Integral
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler
from torch.utils.data._utils.fetch import _IterableDatasetFetcher, _MapDatasetFetcher
from torch.utils.data.dataloader import _BaseDataLoaderIter

from samebits.base import streams
from samebits.base.patching import wrap
from samebits.mode.scope import Block, innermost_own_block

# Each gives, for a seed, a context in which another library draws from it. See `samebits run`.
OTHER_SOURCES: list[Callable[[int], Callable[[], AbstractContextManager[None]]]] = []


class _Draws:
    """Generators that stand in for the block's within `active`, and carry on from use to use."""

    def __init__(self, seed: int, replaced: tuple[torch.Generator, ...] = ()) -> None:
        generator = torch.Generator().manual_seed(seed)
        self._own = {"generator": generator, "replaced": replaced, "passes": Counter[int]()}
        self._others = [source(seed) for source in OTHER_SOURCES]

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as stack:
            if block := innermost_own_block():
                stack.callback(vars(block).update, {name: vars(block)[name] for name in self._own})
                vars(block).update(self._own)
            for other in self._others:
                stack.enter_context(other())
            yield


class _Pass:
    def __init__(self, loader: DataLoader[Any], block: Block) -> None:
        sampler: Any = loader.batch_sampler
        if sampler is None:
            sampler = loader.sampler
        elif type(sampler) is BatchSampler:
            sampler = sampler.sampler
        given = getattr(sampler, "generator", None), loader.generator
        self.generators = tuple(own for own in given if isinstance(own, torch.Generator))
        is_stream = isinstance(loader.dataset, IterableDataset)
        is_fixed = is_stream or isinstance(sampler, SequentialSampler)
        # A shuffle is one draw. A pass in a fixed order, or for evaluation, moves no generator.
        if self.generators or (torch.is_grad_enabled() and not is_fixed):
            draw = torch.empty((), dtype=torch.int64, device="cpu")
            self.key = int(draw.random_(generator=next(iter(self.generators), None)))
        else:
            self.key = _counted_key(loader.dataset, block)
        self.order = _Draws(streams.key(self.key, "order"), self.generators)
        self.batches = itertools.count()


class _Rows(NamedTuple):
    """What travels to a worker in place of a batch's indices."""

    indices: Any
    key: int
    batch: int


_PASSES: WeakKeyDictionary[object, _Pass] = WeakKeyDictionary()  # by iterator, or starting loader
_STREAMS: WeakKeyDictionary[object, _Draws] = WeakKeyDictionary()  # by fetcher


def _counted_key(dataset: object, block: Block) -> int:
    """Return a key from the generator's state, and the number of such passes since it moved."""
    rows = None
    with suppress(TypeError, NotImplementedError):
        rows = len(dataset) if isinstance(dataset, Sized) else None
    kind = streams.key(0, str(rows), torch.is_grad_enabled()) % 2**32
    block.passes[kind] += 1
    state = hashlib.sha256(bytes(block.generator.get_state().tolist())).hexdigest()
    return streams.key(0, state, kind, block.passes[kind])


def _start(start: Callable[..., Any], loader: DataLoader[Any]) -> Any:
    if (block := innermost_own_block()) is None:
        return start(loader)
    own = _PASSES[loader] = _Pass(loader, block)
    try:
        with (draws := _Draws(own.key, own.generators)).active():
            iterator = start(loader)
    finally:
        del _PASSES[loader]
    _PASSES[iterator] = own
    if isinstance(fetcher := getattr(iterator, "_dataset_fetcher", None), _IterableDatasetFetcher):
        _STREAMS[fetcher] = draws
    return iterator


def _reset(reset: Any, iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    """With workers, torch starts the sampler a second time, and takes its first batches at once."""
    if (own := _PASSES.get(loader)) is None:
        _PASSES.pop(iterator, None)
        return reset(iterator, loader, *args, **kwargs)
    _PASSES[iterator] = own
    with _Draws(own.key, own.generators).active():
        return reset(iterator, loader, *args, **kwargs)


def _next_index(take: Callable[..., Any], iterator: _BaseDataLoaderIter) -> Any:
    if (own := _PASSES.get(iterator)) is None:
        return take(iterator)
    with own.order.active():
        return _Rows(take(iterator), own.key, next(own.batches))


def _fetch(fetch: Callable[..., Any], fetcher: object, rows: Any) -> Any:
    if type(rows) is not _Rows:
        return fetch(fetcher, rows)
    if not isinstance(fetcher, _IterableDatasetFetcher):
        # With the rows in it, processes that share a seed but not their rows draw apart.
        listed = rows.indices if isinstance(rows.indices, list) else [rows.indices]
        named = [int(row) for row in listed if isinstance(row, Integral)]
        draws = _Draws(streams.key(rows.key, "rows", rows.batch, *named))
    elif fetcher in _STREAMS:
        draws = _STREAMS[fetcher]
    else:  # in a worker, a stream shares itself out by that worker's own seed
        return fetch(fetcher, rows.indices)
    with draws.active():
        return fetch(fetcher, rows.indices)


def seed_loaders() -> None:
    """Hook `DataLoader`, so that within a block each batch draws from its own seed."""
    wrap(DataLoader, "__iter__", _start)
    wrap(_BaseDataLoaderIter, "_reset", _reset)
    wrap(_BaseDataLoaderIter, "_next_index", _next_index)
    for fetcher in (_MapDatasetFetcher, _IterableDatasetFetcher):
        wrap(fetcher, "fetch", _fetch)
