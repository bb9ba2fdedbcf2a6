"""A DataLoader's workers stay in the mode only if they were forked from inside a block."""

import multiprocessing
import sys
from typing import Any
from weakref import WeakSet

from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from samebits.base.patching import wrap
from samebits.mode.refusal import UnsupportedError, refusal, walk_frames
from samebits.mode.scope import Block, innermost_own_block, open_block

_STARTED_INSIDE: WeakSet[_BaseDataLoaderIter] = WeakSet()
SPAWNED_IN: list[Block] = []  # a block that `samebits run` opens in every new process too


def note_new_workers() -> None:
    """Note or refuse a loader's new workers, whose seed it draws with `random_`."""
    for frame in walk_frames(sys._getframe()):
        if frame.f_code is _BaseDataLoaderIter.__init__.__code__:
            loader = frame.f_locals["loader"]
            if loader.num_workers:
                method = (loader.multiprocessing_context or multiprocessing).get_start_method()
                if method != "fork" and innermost_own_block() not in SPAWNED_IN:
                    frame.f_locals["self"]._shutdown = True  # which its __del__ will look for
                    raise UnsupportedError(
                        f"a DataLoader's workers would start by {method}, outside the block. "
                        "Pass num_workers=0 or multiprocessing_context='fork'"
                    )
                _STARTED_INSIDE.add(frame.f_locals["self"])
            return


def watch_workers() -> None:
    """Check each batch that a loader takes from its workers within a block."""

    def check_batch(take: Any, batches: _MultiProcessingDataLoaderIter) -> Any:
        if open_block() and batches not in _STARTED_INSIDE:
            reason = "a DataLoader's workers were started outside the block. Make it anew inside"
            raise refusal("a batch", reason)
        return take(batches)

    wrap(_MultiProcessingDataLoaderIter, "_next_data", check_batch)
