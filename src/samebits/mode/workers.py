"""A DataLoader's workers stay in the mode only if they were forked from inside a block."""

import multiprocessing
import sys
from functools import wraps
from typing import Any
from weakref import WeakSet

from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from samebits.mode.refusal import UnsupportedError, callers, refusal
from samebits.mode.scope import open_block

_FORKED_INSIDE: WeakSet[_BaseDataLoaderIter] = WeakSet()


def note_new_workers() -> None:
    """Called for each `random_`, with which a loader draws the seed of workers that it starts."""
    for frame in callers(sys._getframe()):
        if frame.f_code is _BaseDataLoaderIter.__init__.__code__:
            loader = frame.f_locals["loader"]
            if loader.num_workers:
                method = (loader.multiprocessing_context or multiprocessing).get_start_method()
                if method != "fork":
                    frame.f_locals["self"]._shutdown = True  # which its __del__ will look for
                    raise UnsupportedError(
                        f"a DataLoader's workers would start by {method}, outside the block. "
                        "Pass num_workers=0 or multiprocessing_context='fork'"
                    )
                _FORKED_INSIDE.add(frame.f_locals["self"])
            return


def watch_workers() -> None:
    """Check each batch that a loader takes from its workers within a block."""
    take = _MultiProcessingDataLoaderIter._next_data

    @wraps(take)
    def checked(batches: _MultiProcessingDataLoaderIter) -> Any:
        if open_block() and batches not in _FORKED_INSIDE:
            reason = "a DataLoader's workers were started outside the block. Iterate over it inside"
            raise refusal("a batch", reason)
        return take(batches)  # type: ignore[no-untyped-call]

    _MultiProcessingDataLoaderIter._next_data = checked  # type: ignore[method-assign]
