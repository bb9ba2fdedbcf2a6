"""Batches gathered by index from data that stays on the device."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, StackDataset

from samebits.base import streams
from samebits.base.errors import SamebitsError
from samebits.data.model_inputs import Examples, PixelScale
from samebits.data.streaming import BLOCK_VALUES, LazyRows, row_slices

Batch = tuple[Tensor, ...]
Device = str | torch.device


class Loader:
    """Yields tuples of tensors. Each `for` loop is a new epoch, in a new seeded order.

    Data that would take more than half of a GPU's free memory stays on the host, and each
    batch travels through pinned memory. The batches are the same either way.
    `dataset` holds the rows one by one, as a DataLoader's does.
    """

    def __init__(
        self,
        tensors: Sequence[Tensor | LazyRows],
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        device: Device = "cpu",
        drop_last: bool = False,
        finish: Callable[[Batch], Batch] = tuple,
    ) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise SamebitsError(f"batch_size is {batch_size!r}. Give a whole number of 1 or more.")
        lengths = [len(tensor) for tensor in tensors]
        if len(set(lengths)) != 1:
            raise SamebitsError(f"the arrays have {lengths} rows. Give arrays of one length.")
        self.rows, self.batch_size = lengths[0], int(batch_size)
        self.shuffle, self.seed, self.device = shuffle, seed, torch.device(device)
        self._stored_on = self.device if _fits_on(tensors, self.device) else torch.device("cpu")
        self._tensors = [_move_rows(tensor, self._stored_on) for tensor in tensors]
        self.drop_last = drop_last
        self.dataset: Dataset[Any] = StackDataset(*tensors)  # type: ignore[arg-type]
        self.classes: list[Any] = []  # what `y` indexes, if it stands for names
        self._finish = finish
        self._epochs = 0

    def __len__(self) -> int:
        return self.rows // self.batch_size if self.drop_last else -(-self.rows // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        self._epochs += 1
        return self.epoch(self._epochs - 1)

    def epoch(self, number: int) -> Iterator[Batch]:
        """Yield an epoch's batches, counting from 0. The last may be short, unless `drop_last`."""
        order = torch.arange(self.rows, device=self._stored_on)
        if self.shuffle:
            order = streams.draws(streams.key(self.seed, "shuffle", number), order).argsort()
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            rows = order[start : start + self.batch_size]
            yield self._finish(tuple(self._gather(tensor, rows) for tensor in self._tensors))

    def _gather(self, tensor: Tensor | LazyRows, rows: Tensor) -> Tensor:
        if isinstance(tensor, LazyRows):
            batch = torch.from_numpy(tensor[rows.numpy()])
            batch = batch.pin_memory() if self.device.type == "cuda" else batch
            return batch.to(self.device, non_blocking=True)
        if self._stored_on == self.device:
            return tensor.index_select(0, rows)
        # torch's pinned allocator holds a buffer back until the copy from it is done.
        shape = (len(rows), *tensor.shape[1:])
        staged = torch.empty(shape, dtype=tensor.dtype, pin_memory=self.device.type == "cuda")
        return torch.index_select(tensor, 0, rows, out=staged).to(self.device, non_blocking=True)


def _fits_on(tensors: Sequence[Tensor | LazyRows], device: torch.device) -> bool:
    if device.type != "cuda":
        return device.type == "cpu" or all(map(torch.is_tensor, tensors))
    needed = sum(x.nbytes for x in tensors if not getattr(x, "is_cuda", False))
    return needed <= torch.cuda.mem_get_info(device)[0] // 2


def _move_rows(rows: Tensor | LazyRows, device: torch.device) -> Tensor | LazyRows:
    """Return `rows` on `device`. Lazy ones go to a card by blocks, and stay lazy on the host."""
    if isinstance(rows, Tensor):
        return rows.to(device)
    if device.type == "cpu":
        return rows
    whole = torch.from_numpy(rows[:1]).new_empty(rows.shape, device=device)
    for block in row_slices(rows.shape):
        whole[block] = torch.from_numpy(rows[block])
    return whole


class PixelScaler:
    """Applies a `PixelScale` on one device."""

    def __init__(self, scale: PixelScale, device: Device = "cpu") -> None:
        # Tensors, not numbers: CUDA divides by a number through its rounded reciprocal.
        self._maximum, self._mean, self._std = (
            torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)
            for values in (scale.maximum, scale.mean, scale.std)
        )
        self.normalises = any(scale.mean) or set(scale.std) != {1.0}

    def to_unit(self, pixels: Tensor) -> Tensor:
        """Return uint8 pixels as float32 in [0, 1]."""
        return pixels.float().div_(self._maximum)

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self._mean).div_(self._std) if self.normalises else images

    def __call__(self, pixels: Tensor) -> Tensor:
        return self.normalise(self.to_unit(pixels))


def example_loader(
    examples: Examples,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int = 0,
    device: Device = "cpu",
) -> Loader:
    """Return a loader of `(x, y)`, with any weights. Images stay uint8 until they are batched."""
    scaler = PixelScaler(examples.pixels, device) if examples.pixels else None

    def finish(batch: Batch) -> Batch:
        x = scaler(batch[0]) if scaler else batch[0]
        return x, (x if examples.y is None else batch[1]), *batch[2:]

    arrays = examples.x, examples.y, examples.weights
    tensors = [
        torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in arrays if x is not None
    ]
    return Loader(tensors, batch_size, shuffle=shuffle, seed=seed, device=device, finish=finish)


class StackedBatches:
    """Batches in stacks of one size, so that a replay can take many steps at a time."""

    def __init__(
        self,
        rows: Examples,
        size: int,
        device: torch.device,
        one_by_one: bool,
        seed: int | None = None,
    ) -> None:
        """With a `seed` they are shuffled. With `one_by_one`, a stack has one batch."""
        room = BLOCK_VALUES * (1 if device.type == "cpu" else 16)
        height = 1 if one_by_one else max(1, room // (size * math.prod(rows.x.shape[1:])))
        self._size, self._count = size, -(-len(rows) // size)
        self._loader = example_loader(
            rows, size * height, shuffle=seed is not None, seed=seed or 0, device=device
        )

    def __len__(self) -> int:
        return self._count

    def epoch(self, number: int) -> Iterator[Batch]:
        """Yield stacks, whose first axis counts batches. A short last batch is its own stack."""
        for tensors in self._loader.epoch(number):
            full, rest = divmod(len(tensors[0]), self._size)
            if full:
                yield tuple(x[: full * self._size].unflatten(0, (full, -1)) for x in tensors)
            if rest:
                yield tuple(x[None, -rest:] for x in tensors)


def shift_images(batches: Tensor, most: int, seed: int, first_step: int) -> Tensor:
    """Return a stack's images, each moved by up to `most` pixels on each axis, edges repeated.

    Step s reads its stream from position s * 2**32, and cuts each value into four of 16 bits.
    """
    if not most:
        return batches
    count, rows, _, height, width = batches.shape
    counting = partial(torch.arange, device=batches.device)
    positions = (counting(count)[:, None] + first_step << 32) + counting((rows + 1) // 2)
    levels = streams.draws(streams.key(seed, "shift"), positions).view(torch.int16)[:, : 2 * rows]
    moves = ((levels.long() + 2**15) * (2 * most + 1) >> 16) - most
    down, across = moves.view(count, 2, rows, 1, 1, 1).unbind(1)
    lines = (counting(height)[:, None] - down).clamp_(0, height - 1)
    columns = (counting(width) - across).clamp_(0, width - 1)
    return batches.gather(3, lines.expand_as(batches)).gather(4, columns.expand_as(batches))
