"""Replay a training step as a CUDA graph: one launch in place of hundreds."""

import gc
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Step = Callable[..., None]

WARM_UP_STEPS = 3


class GraphedStep:
    """Calls `step` once a batch, with one graph for each batch size.

    The first batches of a size run as they are, which is the warm-up that capture needs.
    Capturing runs nothing, so no step is repeated or lost, even if it fails.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._seen: Counter[int] = Counter()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, tuple[Tensor, ...]]] = {}
        self._can_capture = True

    def __call__(self, *batch: Tensor) -> None:
        size = len(batch[0])
        self._seen[size] += 1
        if self._can_capture and self._seen[size] == WARM_UP_STEPS + 1:
            self._capture(*(part.clone() for part in batch))
        if size in self._graphs:
            graph, fixed = self._graphs[size]
            for place, part in zip(fixed, batch, strict=True):
                place.copy_(part)
            graph.replay()
        elif self._can_capture:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(*batch)
            torch.cuda.current_stream().wait_stream(self._stream)
        else:
            self._step(*batch)

    def _capture(self, *batch: Tensor) -> None:
        try:
            graph = torch.cuda.CUDAGraph()
            with (
                _no_collection(),
                # A failed capture leaves its own stream current. This puts ours back.
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, stream=self._stream),
            ):
                self._step(*batch)
        except RuntimeError as error:
            self._can_capture = False
            reason = str(error).partition("\n")[0]
            log.warning("no CUDA graph could be captured (%s); training without one", reason)
        else:
            self._graphs[len(batch[0])] = graph, batch


@contextmanager
def _no_collection() -> Iterator[None]:
    """An earlier trainer's graph must not be freed within a capture, which that would break."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
