"""An MLP's memory in the kernels' layout, and the tasks of its training and scoring steps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from samebits.mlp.compiled.machine_code import kernels
from samebits.mlp.compiled.queueing import Plan, Stage, Tasks
from samebits.mlp.compiled.records import Data, Job, Layer, OptimizerState, Scratch, Terms
from samebits.mlp.compiled.target import DEPTH, LANES
from samebits.mlp.grid import product_bits

_CACHE_LINE = 64
_FEW_ROWS = 16
_MOST_GROUPS = 256  # since every group reads the others' tops
_PRODUCTS_A_CALL = 2**33  # about a third of a second, after which Python can see a Ctrl-C
_PRODUCTS_A_THREAD = 2**21  # in a step. With fewer, a thread costs more than it gains


class DropoutMask(NamedTuple):
    dropped: int = 0
    scale: float = 1.0
    stream: int = 0


class Network:
    """Takes batches of up to `capacity` rows. One thread at a time may use it."""

    def __init__(self, widths: Sequence[int], capacity: int, state: Sequence[str]) -> None:
        """`state` names the fields of `Layer` that the optimizer keeps."""
        self._kernels, self._capacity = kernels(), capacity
        self._widest = _padded(max(widths))
        by_row = _terms(capacity * self._widest, capacity * _parts(self._widest, DEPTH))
        self._layers = [_layer(*shape, capacity, state, by_row) for shape in pairwise(widths)]
        self._weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
        self._scratches: list[Scratch] = []
        self._by_batch: dict[int, list[Layer]] = {}
        self._lists_gradient = [False] * len(self._layers)

    def load(self, name: str, values: np.ndarray) -> None:
        """Take one part of the state from torch's order: each layer's matrix, then its bias."""
        for ours, theirs in self._pieces(name, values):
            ours[...] = theirs
        if name == "weights":
            for layer in self._layers:
                weights = layer.weights[:, :-1]
                _set_top(layer, np.maximum(weights.max(), -weights.min()))

    def save(self, name: str, values: np.ndarray) -> None:
        for ours, theirs in self._pieces(name, values):
            theirs[...] = ours

    def train(
        self,
        data: Data,
        descent: OptimizerState,
        dropout: Sequence[DropoutMask],
        batch: int,
        threads: int,
    ) -> None:
        """A step for each batch of `data.order`."""
        for rows, steps in self._runs(len(data.order), batch):
            jobs = self._jobs(data, descent, dropout, rows, batch)
            self._run([*_forward(jobs), *_backward(jobs)], rows, steps, threads)
        self._lists_gradient = [_gradient_is_sparser(layer) for layer in self._layers]
        for layer in self._layers:
            _set_top(layer, layer.weight_tops.max())

    def score(self, data: Data, descent: OptimizerState, threads: int) -> None:
        """Only fill `data.losses` and `data.hits`."""
        for rows, steps in self._runs(len(data.order), self._capacity):
            jobs = self._jobs(
                data, descent, [DropoutMask()] * len(self._layers), rows, self._capacity
            )
            self._run([*_forward(jobs)], rows, steps, threads)

    def _pieces(self, name: str, values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Views of the same numbers here and in `values`."""
        for layer in self._layers:
            size = layer.outputs * layer.inputs
            matrix, bias = values[:size].reshape(layer.outputs, -1), values[size:][: layer.outputs]
            values = values[size + layer.outputs :]
            for panel, at in zip(getattr(layer, name), range(0, layer.outputs, LANES), strict=True):
                lanes = min(LANES, layer.outputs - at)
                yield panel[: layer.inputs, :lanes], matrix[at : at + lanes].T
                yield panel[-1, :lanes], bias[at : at + lanes]

    def _runs(self, count: int, batch: int) -> Iterator[tuple[int, range]]:
        """The full batches' size and steps, and then the short last one's."""
        if min(count, batch) > self._capacity:
            raise ValueError(f"a batch has more than {self._capacity} rows")
        full, left = divmod(count, batch)
        if full:
            yield batch, range(full)
        if left:
            yield left, range(full, full + 1)

    def _jobs(
        self,
        data: Data,
        descent: OptimizerState,
        dropout: Sequence[DropoutMask],
        rows: int,
        stride: int,
    ) -> list[Job]:
        jobs: list[Job] = []
        group = max(_FEW_ROWS, _parts(rows, _MOST_GROUPS))
        if rows not in self._by_batch:
            self._by_batch[rows] = [*self._with_tops(_parts(rows, group))]
        for place, (layer, dropping) in enumerate(zip(self._by_batch[rows], dropout, strict=True)):
            bits = product_bits(max(layer.inputs, layer.outputs))
            sum_bits = min(50, 53 - (layer.outputs - 1).bit_length())
            grids = (1.5 * 2.0 ** (53 - b) for b in (bits, min(bits, product_bits(rows)), sum_bits))
            below = jobs[-1].layer if jobs else layer
            batch = rows, group, stride, self._lists_gradient[place]
            jobs.append(Job(place, layer, below, data, descent, *batch, *dropping, *grids))
        return jobs

    def _with_tops(self, groups: int) -> Iterator[Layer]:
        for layer in self._layers:
            writers = groups if layer is self._layers[-1] else layer.padded_outputs // LANES
            yield replace(layer, x_tops=_tops(groups), grad_tops=_tops(writers))

    def _run(self, stages: list[Stage], rows: int, steps: range, threads: int) -> None:
        products = self._weights * max(rows, _FEW_ROWS)
        most_tasks = max(tasks.parts for stage in stages for tasks in stage)
        threads = max(1, min(threads, most_tasks, products // _PRODUCTS_A_THREAD))
        while len(self._scratches) < threads:
            self._scratches.append(_scratch(self._capacity, self._widest))
        plan, at_once = Plan(self._kernels, stages), max(1, _PRODUCTS_A_CALL // products)
        for start in range(0, len(steps), at_once):
            plan.run(steps[start : start + at_once], self._scratches[:threads])


def is_mostly_padding(widths: Sequence[int], rows: int) -> bool:
    """Whether a step is large, and its layers so much narrower than a vector that torch wins."""
    padded = sum(_padded(inputs) * _padded(outputs) for inputs, outputs in pairwise(widths))
    used = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    return padded > 8 * used and padded * rows > 2**25


def _forward(jobs: list[Job]) -> Iterator[Stage]:
    groups = _parts(jobs[0].rows, jobs[0].group)
    for job in jobs:
        yield [Tasks("prepare_inputs", job, groups)]
        yield [Tasks("forward", job, job.layer.padded_outputs // LANES)]
    yield [Tasks("score", jobs[-1], groups)]


def _backward(jobs: list[Job]) -> Iterator[Stage]:
    for job in reversed(jobs[1:]):
        yield [Tasks("list_gradient_rows", job, _parts(job.rows, job.group))]
        yield [Tasks("backward", job, job.layer.padded_inputs // LANES)]
    listing, updating = [Tasks("correct_bias", jobs[0], jobs[0].descent.is_adamw)], []
    for job in jobs:
        inputs, outputs = job.layer.padded_inputs // LANES, job.layer.padded_outputs // LANES
        listing.append(Tasks("list_columns", job, outputs if job.lists_gradient else inputs))
        updating.append(Tasks("update", job, outputs))
        updating.append(Tasks("update_transposed", job, inputs if job.lists_gradient else 0))
    yield listing
    yield updating


def _gradient_is_sparser(layer: Layer) -> bool:
    """By enough to pay for transposing, in a few rows of the last batch. It changes no bit."""
    of_x, of_grad = (np.count_nonzero(matrix[:_FEW_ROWS]) for matrix in (layer.x, layer.grad))
    return bool(1.3 * of_grad * layer.padded_inputs < of_x * layer.padded_outputs)


def _set_top(layer: Layer, top: float) -> None:
    """In the first place alone: the next update may have fewer tasks, which leave the last ones."""
    layer.weight_tops[:-1] = 0
    layer.weight_tops[0] = top


def _layer(inputs: int, outputs: int, rows: int, state: Sequence[str], by_row: Terms) -> Layer:
    wide_in, wide_out = _padded(inputs), _padded(outputs)
    wider, panels = max(wide_in, wide_out), (wide_out // LANES, wide_in + 1, LANES)
    return Layer(
        inputs,
        outputs,
        wide_in,
        wide_out,
        weights=_zeros(panels),
        velocity=_zeros(panels),
        squares=_zeros(panels if "squares" in state else (0,)),
        x=_zeros((_padded(rows), wide_in)),  # it and `grad` are transposed in whole squares
        kept=_zeros((rows, wide_in)),
        z=_zeros((rows, wide_out)),
        grad=_zeros((_padded(rows), wide_out)),
        weight_tops=_tops(wider // LANES),  # for the tasks of either update
        x_tops=_tops(0),
        grad_tops=_tops(0),
        by_row=by_row,
        by_column=_terms(rows * wider, _parts(rows, DEPTH) * wider),
    )


def _scratch(rows: int, widest: int) -> Scratch:
    size = max(DEPTH * LANES, 2 * LANES * LANES, widest)  # a loss keeps a row of outputs there
    panel, sums = _zeros((size,), np.float64), _zeros((max(rows, widest), LANES), np.float64)
    draws = _zeros((widest // 4 + 2,), np.int64)
    return Scratch(panel, sums, _zeros((size,)), draws, draws.view(np.int16))


def _terms(values: int, lists: int) -> Terms:
    spans = _zeros((2 * lists,), np.int64)
    return Terms(_zeros((values,), np.float64), _zeros((values,), np.int32), spans)


def _tops(tasks: int) -> np.ndarray:
    return np.array([0] * tasks + [-1], np.float32)


def _zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """It starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)


def _parts(count: int, size: int) -> int:
    return -(-count // size)


def _padded(count: int) -> int:
    return _parts(count, LANES) * LANES
