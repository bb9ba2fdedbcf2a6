"""A DataLoader's workers stay in the mode only if they were forked from inside a block."""

import multiprocessing
import sys
from weakref import WeakSet

from torch.utils.data.dataloader import _BaseDataLoaderIter

from samebits.mode.refusal import UnsupportedError, callers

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


def check_workers() -> None:
    """Called for each batch that a loader takes from its workers."""
    for frame in callers(sys._getframe()):
        if frame.f_code is _BaseDataLoaderIter.__next__.__code__:
            if frame.f_locals["self"] not in _FORKED_INSIDE:
                raise UnsupportedError(
                    "a DataLoader's workers were started outside the block. Iterate over it inside"
                )
            return
