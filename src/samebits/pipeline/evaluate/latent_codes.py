"""The scores and plots of a model that has `encode`."""

import logging
import math

import numpy as np
import torch

from samebits.base import streams
from samebits.base.errors import SamebitsError
from samebits.base.portable import ordered_mean
from samebits.data.decoded import Decoded, Level
from samebits.nn.saved import SavedModel
from samebits.pipeline.evaluate.disentanglement import (
    Labels,
    bin_values,
    dci,
    explained_variance,
    linear_score,
    mean_gap,
    mutual_information,
)
from samebits.pipeline.evaluate.formatting import shorten
from samebits.pipeline.evaluate.image_grid import COLUMNS, draw_image_grid
from samebits.pipeline.evaluate.scoring import Scores, split_into_blocks
from samebits.pipeline.evaluate.svg import FAINT, PALETTE, Axis, Drawing, draw_dots

log = logging.getLogger(__name__)

_MOST_ROWS, _MOST_CODES, _MOST_FACTORS, _MOST_LEVELS = 10_000, 2048, 64, 100
_MOST_DCI_CODES = 512
_SHOWN_CODES, _SHOWN_FACTORS, _SHOWN_POINTS = 12, 10, 300
_PANEL, _GAP, _LEFT, _TOP = 72, 6, 130, 84


class Codes:
    """The latent codes of up to 10,000 rows of each split."""

    def __init__(self, model: SavedModel, decoded: Decoded, rows: dict[str, np.ndarray]) -> None:
        self._model, self._decoded = model, decoded
        order = streams.key(0, "codes")
        self._rows = {
            split: found[streams.permutation(order, len(found))[:_MOST_ROWS]]
            for split, found in rows.items()
            if len(found)
        }
        self._codes = {split: self._encode(found) for split, found in self._rows.items()}
        inputs = {column.name for column in model.preprocessing.columns}
        self._factors = [name for name in decoded.factors if name not in inputs]
        if self._codes["test"].shape[1] > _MOST_CODES or len(self._factors) > _MOST_FACTORS:
            log.warning(
                "codes are scored only up to %d, and %d factors", _MOST_CODES, _MOST_FACTORS
            )
            self._factors = []

    def _encode(self, rows: np.ndarray) -> np.ndarray:
        fitted = self._model.preprocessing
        inputs = (fitted.inputs(self._decoded, block) for block in split_into_blocks(fitted, rows))
        codes = torch.cat([self._model.codes(x) for x in inputs]).numpy()
        if not np.isfinite(codes).all():
            raise SamebitsError("`encode` gives NaN or infinity for some rows. Lower train.lr.")
        return codes + 0  # turns -0.0 into 0.0

    def _read_factors(self, split: str) -> dict[str, Labels]:
        """Return the labels of the factors that vary in that split."""
        found = {}
        for name in self._factors:
            levels = self._decoded.stored(name)[self._rows[split]].astype(np.int64)
            is_known, numbers = levels >= 0, None
            factor = self._decoded.factors[name]
            are_many = len(factor.values) > _MOST_LEVELS
            is_class = name == self._model.preprocessing.target and not factor.is_numeric
            if factor.is_numeric or (are_many and not is_class and _are_whole(factor.values)):
                numbers = self._decoded.numbers(name)[self._rows[split]]
                if are_many and is_known.any():  # a measurement
                    levels[is_known] = bin_values(numbers[is_known])
            elif are_many and len(factor.values) > len(self._decoded) / 2:  # an id
                continue
            if len(np.unique(levels[is_known])) > 1:
                found[name] = Labels(levels, numbers)
        return found

    def scores(self, split: str) -> Scores:
        codes = self._codes[split]
        factors, seen = self._read_factors(split), self._read_factors("train")
        if not factors:
            return {}
        linear = {
            f"linear_{name}": linear_score(self._codes["train"], seen[name], codes, factor)
            for name, factor in factors.items()
            if name in seen
        }
        found = {
            "mig": mean_gap({name: mutual_information(codes, f) for name, f in factors.items()}),
            "sap": mean_gap({name: explained_variance(codes, f) for name, f in factors.items()}),
        }
        if len(linear) > 1 and 1 < codes.shape[1] <= _MOST_DCI_CODES:
            found["dci"], found["dci_completeness"] = dci(codes, list(factors.values()))
            found["dci_informativeness"] = math.fsum(linear.values()) / len(linear)
        return found | linear

    def plots(self) -> dict[str, bytes]:
        codes = self._codes["test"]
        variances = ordered_mean(np.square(codes - ordered_mean(codes)))
        shown = np.sort(np.argsort(-variances, kind="stable")[:_SHOWN_CODES]).tolist()
        drawn = {}
        if factors := dict(list(self._read_factors("test").items())[:_SHOWN_FACTORS]):
            drawn["codes.svg"] = _draw_against_factors(codes, shown, factors).encode()
        fitted = self._model.preprocessing
        if "decode" in self._model.hooks and fitted.pixels and fitted.kind.rebuilds_input:
            try:
                drawn["traversals.png"] = self._draw_traversals(codes, shown, fitted.pixels.maximum)
            except SamebitsError as error:
                log.warning("no traversals were drawn: %s", error)
        return drawn

    @torch.no_grad()
    def _draw_traversals(self, codes: np.ndarray, shown: list[int], maximum: int) -> bytes:
        """Return a PNG of one test row, with each code in turn moved over its whole range."""
        fitted, images, captions = self._model.preprocessing, [], []
        for code in shown:
            low, high = float(codes[:, code].min()), float(codes[:, code].max())
            moved = np.repeat(codes[:1], COLUMNS, 0)
            moved[:, code] = low + np.arange(COLUMNS) * ((high - low) / (COLUMNS - 1))
            images.append(fitted.own_units(self._model.decode(torch.from_numpy(moved)).numpy()))
            captions += [[(f"code {code}: {value:.2f}", False)] for value in moved[:, code]]
        pixels = np.rint(np.nan_to_num(np.vstack(images)).clip(0, 1) * maximum)
        return draw_image_grid(pixels.reshape(-1, *fitted.shape), captions, maximum)


def _are_whole(names: tuple[Level, ...]) -> bool:
    return all(str(name).removeprefix("-").isdecimal() for name in names)


def _draw_against_factors(codes: np.ndarray, shown: list[int], factors: dict[str, Labels]) -> str:
    step = _PANEL + _GAP
    size = max(560, _LEFT + step * len(shown) + 10), _TOP + step * len(factors) + 10
    drawing = Drawing(*size, "Codes against factors, test rows")
    drawing.text(16, 44, "Across: the factor. Up: the code. Shade: the share of its information.")
    low, high = float(codes[:, shown].min()), float(codes[:, shown].max())
    for column, code in enumerate(shown):
        drawing.text(_LEFT + column * step + _PANEL / 2, _TOP - 8, f"code {code}", "middle")
    for line, (name, factor) in enumerate(factors.items()):
        top, rows = _TOP + line * step, np.flatnonzero(factor.levels >= 0)[:_SHOWN_POINTS]
        values = (factor.levels if factor.numbers is None else factor.numbers)[rows].tolist()
        drawing.text(_LEFT - 8, top + _PANEL / 2 + 4, shorten(name, 16), "end")
        y = Axis.around(low, high, top + _PANEL, top)
        for column, share in enumerate(mutual_information(codes[:, shown], factor)):
            left, tint = _LEFT + column * step, f"{0.7 * max(share, 0):.2f}"
            x = Axis.around(min(values), max(values), left, left + _PANEL)
            box = {"x": left, "y": top, "width": _PANEL, "height": _PANEL, "stroke": FAINT}
            drawing.add("rect", "", **box, fill=PALETTE[1], fill_opacity=tint)
            points = zip(values, codes[rows, shown[column]].tolist(), strict=True)
            draw_dots(drawing, x, y, points, PALETTE[0], size=2)
    return drawing.svg()
