"""`samebits export`: the model and its preprocessing as one ONNX graph, in ordinary floats."""

import json
import logging
import math
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from samebits.api.model import load_model
from samebits.base.errors import SamebitsError
from samebits.base.storage import atomic
from samebits.data.preprocessing import Column, Preprocessing
from samebits.nn.batches import PixelScaler
from samebits.nn.saved import SavedModel

_NUMBER, _LEVEL, _FLAG, _FIXED = range(4)
_LARGEST_ROUNDING = 1e-5  # of a deviation, which leaves the network room to amplify it


def _needs_float64(centre: float, spread: float, *, is_whole: bool = False) -> bool:
    """Return whether float32 is too coarse for values around `centre`, as it is for timestamps."""
    largest = abs(centre) + 3 * spread
    if is_whole and largest < 2**24:
        return False
    return largest > 1e38 or math.ulp(largest) * 2**29 / 2 > _LARGEST_ROUNDING * spread


class _TableEncoder(nn.Module):
    """`Column.encode` for all columns at once, with one entry in each vector for each input."""

    def __init__(self, columns: list[Column]) -> None:
        super().__init__()
        entries: list[tuple[float, ...]] = []  # column, kind, usual value, centre, deviation
        for place, column in enumerate(columns):
            fixed = column.is_constant
            if column.levels is None:
                kind = _FIXED if column.has_one_number else _NUMBER
                filled = (column.fill - column.mean) / column.std
                entries.append((place, kind, filled, column.mean, column.std))
            levels = range(len(column.levels or []))
            entries += [(place, _FIXED if fixed else _LEVEL, 1, level, 1) for level in levels]
            if column.flagged:
                entries.append((place, _FIXED if fixed else _FLAG, 1, 0, 1))
        is_wide = any(
            _needs_float64(c.mean, c.std, is_whole=c.is_whole)
            for c in columns
            if c.levels is None and not c.has_one_number
        )
        self.dtype = torch.float64 if is_wide else torch.float32
        table = torch.tensor(entries, dtype=torch.float64)
        origin, kinds, usual, centre, std = table.T.contiguous()
        self.origin, self.usual, self.std = origin.long(), usual.float(), std.to(self.dtype)
        self.is_squashed = any(column.is_squashed for column in columns)  # all numbers, or none
        self.centre = centre.to(self.dtype)
        self.rest = (centre - self.centre).to(self.dtype)  # what rounding took from the centre
        self.is_number, self.is_level = kinds == _NUMBER, kinds == _LEVEL
        self.is_fixed = kinds == _FIXED

    def forward(self, rows: Tensor) -> Tensor:
        values = rows.index_select(1, self.origin)
        missing = values.isnan()
        scaled = ((values - self.centre - self.rest) / self.std).float()
        if self.is_squashed:
            scaled = scaled.clamp(-1e15, 1e15)
            scaled = scaled / (1 + scaled * scaled / 9).sqrt()
        marks = torch.where(self.is_level, (values == self.centre).float(), missing.float())
        inputs = torch.where(self.is_number, torch.where(missing, self.usual, scaled), marks)
        return torch.where(self.is_fixed, self.usual, inputs)


class _ArrayEncoder(nn.Module):
    """`Preprocessing.scaled`, for signals and token ids."""

    def __init__(self, fitted: Preprocessing) -> None:
        super().__init__()
        self.dtype = torch.int64 if fitted.vocabulary else torch.float32
        self.mean, self.std = torch.tensor(fitted.channels or [[0, 1]]).T[:, :, None].clone()

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std if x.is_floating_point() else x


class _ExportedModel(nn.Module):
    def __init__(self, saved: SavedModel) -> None:
        super().__init__()
        fitted, self.network = saved.preprocessing, saved.network
        self.classifies, self.outputs = fitted.kind.has_classes, fitted.outputs
        self.encode: Callable[[Tensor], Tensor]
        if fitted.pixels:
            self.encode = PixelScaler(fitted.pixels)
        elif fitted.columns:
            self.encode = _TableEncoder(fitted.columns)
        else:
            self.encode = _ArrayEncoder(fitted)
        if not self.classifies:
            zero, one = fitted.own_units(np.outer([0, 1], np.ones(fitted.outputs)))
            is_wide = any(map(_needs_float64, fitted.target_mean, fitted.target_std))
            dtype = torch.float64 if is_wide else torch.float32
            self.mean, self.std = torch.tensor(zero).to(dtype), torch.tensor(one - zero).to(dtype)

    def forward(self, raw: Tensor) -> Tensor:
        returned = self.network(self.encode(raw.clone()))
        first: Tensor = returned[0] if isinstance(returned, tuple | list) else returned
        outputs = first.reshape(-1, self.outputs)
        if self.classifies:
            return outputs.softmax(1)
        return outputs.to(self.std.dtype) * self.std + self.mean


def export_onnx(model_folder: Path, output: Path, trust_code: bool = False) -> str:
    """Write the ONNX file, and return the name of its input's dtype."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise SamebitsError("export needs the onnx extra. Run: pip install onnx onnxscript")
    if output.is_dir():
        raise SamebitsError(f"--onnx {output} is a folder. Name a file.")
    saved = load_model(model_folder, trust_code=trust_code).saved
    fitted = saved.preprocessing
    shape = [len(fitted.columns)] if fitted.columns else fitted.shape
    graph = _ExportedModel(saved).eval()
    dtype = getattr(graph.encode, "dtype", torch.float32)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # The warnings are the exporter's own deprecations.
    with warnings.catch_warnings(action="ignore"), saved.architecture.code.report_errors():
        program = torch.onnx.export(
            graph,
            (torch.zeros(2 * math.prod(shape), dtype=dtype).view(2, *shape),),
            input_names=["input"],
            output_names=["probabilities" if fitted.classes else "prediction"],
            dynamic_shapes=({0: torch.export.Dim("rows")},),
            dynamo=True,
            verbose=False,
        )
    if program is None:
        raise SamebitsError("torch gave no ONNX graph. Upgrade torch and onnxscript.")
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    columns = [{"name": column.name, "levels": column.levels} for column in fitted.columns]
    about = {"columns": columns, "classes": fitted.classes, "target": fitted.target}
    program.model.metadata_props["samebits"] = json.dumps(about)
    with atomic(output) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
    return str(dtype).removeprefix("torch.")
