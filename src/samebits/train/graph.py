"""Replay a training step as a CUDA graph: one launch in place of hundreds."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor], None]

_WARM_UP_STEPS = 3


class GraphedStep:
    """Calls `step` once a batch, with one graph for each batch size.

    The first batches of a size run as they are, which is the warm-up that capture needs.
    Capturing runs nothing, so no step is repeated or lost.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._seen: Counter[int] = Counter()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def __call__(self, x: Tensor, y: Tensor) -> None:
        size = len(x)
        self._seen[size] += 1
        if self._seen[size] <= _WARM_UP_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(x, y)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if size not in self._graphs:
            graph, fixed_x, fixed_y = torch.cuda.CUDAGraph(), x.clone(), y.clone()
            with torch.cuda.graph(graph, stream=self._stream):
                self._step(fixed_x, fixed_y)
            self._graphs[size] = graph, fixed_x, fixed_y
        graph, fixed_x, fixed_y = self._graphs[size]
        fixed_x.copy_(x)
        fixed_y.copy_(y)
        graph.replay()
