"""Fitted preprocessing: decoded rows in, a model's inputs and targets out."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from samebits.base.storage import read_versioned
from samebits.data.decoded import Decoded, Level, level_codes
from samebits.data.model_inputs import Examples, PixelScale
from samebits.data.streaming import Rows, scratch_array, select_rows
from samebits.data.tasks import Task, task_named

_BLOCK_ROWS = 16_384


@dataclass(frozen=True)
class Column:
    """A table's input column.

    A number gives `(value - mean) / std`, with `fill` for a missing value. A category gives one
    0/1 input for each of `levels`, and all zeros for any other. `flagged` adds a 0/1 input that
    marks a missing value. Training learnt nothing about what never varied in it, so such a
    column keeps its training value whatever a row holds. If `is_squashed`, a scaled number z
    becomes z / sqrt(1 + (z / 3)**2), which stays within 3 of zero.
    """

    name: str
    flagged: bool
    levels: list[Level] | None = None
    fill: float = 0.0
    mean: float = 0.0
    std: float = 1.0
    # What the training rows held. Format version 1 has none of these.
    span: list[float] | None = None  # the least and the greatest number
    is_whole: bool = False
    is_constant: bool = False  # one value in every row, or missing in every row
    is_squashed: bool = False

    @property
    def width(self) -> int:
        return (1 if self.levels is None else len(self.levels)) + self.flagged

    @property
    def has_one_number(self) -> bool:
        """Whether training saw no two different numbers, though it may have seen gaps."""
        return self.is_constant or (self.span is not None and self.span[0] == self.span[1])

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the inputs for numbers, or for codes, into `out`."""
        if self.levels is None:
            missing = np.isnan(values)
            filled = np.where(missing | self.has_one_number, self.fill, values.astype(np.float64))
            scaled = np.clip((filled - self.mean) / self.std, -1e30, 1e30)
            out[:, 0] = scaled / np.sqrt(1 + scaled * scaled / 9) if self.is_squashed else scaled
        else:
            missing = values == -1
            is_level = values[:, None] == np.arange(len(self.levels))
            out[:, : len(self.levels)] = is_level | self.is_constant
        if self.flagged:
            out[:, -1] = missing | self.is_constant


@dataclass(frozen=True)
class Preprocessing:
    task: str
    target: str | None
    shape: list[int]  # of one input: channels with height and width or with length, or one width
    pixels: PixelScale | None
    columns: list[Column]
    classes: list[Level]
    # Other tasks' targets are learnt as (target - mean) / std, with one entry or one an output.
    target_mean: list[float]
    target_std: list[float]
    reading: dict[str, Any]  # how raw rows or images were read, for new ones to be read alike
    # From format version 3.
    channels: list[list[float]] = field(default_factory=list)  # of signals: each one's mean and std
    vocabulary: int = 0  # of token ids: the greatest, plus 1

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Preprocessing":
        pixels = content["pixels"]
        if pixels:
            pixels = PixelScale(pixels["maximum"], tuple(pixels["mean"]), tuple(pixels["std"]))
        columns = [Column(**column) for column in content["columns"]]
        return cls(**{**content, "pixels": pixels, "columns": columns})

    @classmethod
    def read(cls, filtered: Path) -> "Preprocessing":
        return cls.from_json(read_versioned(filtered / "preprocessing.json"))

    def to_json(self) -> dict[str, Any]:
        return {k: v for k, v in asdict(self).items() if v or k not in ("channels", "vocabulary")}

    @property
    def format_version(self) -> int:
        return 3 if self.channels or self.vocabulary else 2

    @property
    def kind(self) -> Task:
        """The definition of `task`."""
        return task_named(self.task)

    @property
    def outputs(self) -> int:
        if self.kind.has_classes:
            return len(self.classes)
        return 1 if self.kind.has_target else math.prod(self.shape)

    @property
    def number_inputs(self) -> list[int]:
        """The places of the inputs that hold a table's numbers."""
        starts = accumulate((column.width for column in self.columns), initial=0)
        return [at for at, c in zip(starts, self.columns, strict=False) if c.levels is None]

    def examples(self, decoded: Decoded, rows: np.ndarray) -> Examples:
        """Return the rows as the model is trained on them."""
        y = self.targets(decoded, rows)
        if y is not None and not self.kind.has_classes:
            y = ((y - self.target_mean) / self.target_std).astype(np.float32)
        return Examples(self.streamed_inputs(decoded, rows), y, self.pixels)

    def streamed_inputs(self, decoded: Decoded, rows: np.ndarray) -> Rows:
        """Return `inputs`, read on demand if they are many."""
        if self.columns:
            return self.inputs(decoded, rows)
        return select_rows(decoded.x, rows, self.scaled)

    def inputs(self, decoded: Decoded, rows: np.ndarray) -> np.ndarray:
        """Return uint8 images, int64 token ids, or float32 inputs."""
        if not self.columns:
            return self.scaled(np.asarray(decoded.x[rows]))
        codes = {
            column.name: level_codes(decoded.factors[column.name].values, column.levels)
            for column in self.columns
            if column.levels is not None
        }

        def read(column: Column, block: slice) -> np.ndarray:
            stored = np.asarray(decoded.stored(column.name))[rows[block]]
            return stored if column.levels is None else codes[column.name][stored]

        return self.encode(len(rows), read)

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """Return the inputs for images, signals or token ids. It may overwrite `x`."""
        if self.channels:
            mean, std = np.array(self.channels, np.float32).T[:, :, None]
            x = x.astype(np.float32, copy=False)
            return np.divide(np.subtract(x, mean, out=x), std, out=x)
        return x.astype(np.int64) if self.vocabulary else x

    def encode(self, rows: int, read: Callable[[Column, slice], np.ndarray]) -> np.ndarray:
        """Return a table's inputs, from a function that gives a column's numbers or codes."""
        x = scratch_array((rows, *self.shape), np.float32)
        for first in range(0, rows, _BLOCK_ROWS):
            block, start = slice(first, first + _BLOCK_ROWS), 0
            for column in self.columns:
                column.encode(read(column, block), x[block, start : start + column.width])
                start += column.width
        return x

    def targets(self, decoded: Decoded, rows: np.ndarray) -> np.ndarray | None:
        """Return class numbers, a float64 matrix in the target's units, or None to reconstruct."""
        return self.kind.targets(decoded, rows, self.target, self.classes)

    def own_units(self, outputs: np.ndarray) -> np.ndarray:
        """Return a model's outputs with the target's scaling undone, as float64."""
        repeats = self.outputs // len(self.target_mean)  # an image has one entry a channel
        mean, std = (np.repeat(v, repeats) for v in (self.target_mean, self.target_std))
        return np.asarray(outputs.reshape(len(outputs), self.outputs) * std + mean)

    def interpret(self, outputs: np.ndarray) -> np.ndarray:
        """Return a model's outputs as class numbers, or in the target's own units."""
        return outputs.argmax(1) if self.kind.has_classes else self.own_units(outputs)
