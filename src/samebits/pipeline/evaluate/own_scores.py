"""The scores that a model's file computes, with `metrics`."""

import logging
import math
from collections.abc import Collection, Mapping
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from samebits.base.errors import SamebitsError
from samebits.base.memory import require_memory
from samebits.data.decoded import Decoded
from samebits.nn.saved import SavedModel
from samebits.pipeline.evaluate.measures import MEASURES
from samebits.pipeline.evaluate.scoring import Scores, split_into_blocks, true_values

log = logging.getLogger(__name__)


@torch.no_grad()
def compute_own_scores(
    model: SavedModel, decoded: Decoded, rows: np.ndarray, given: np.ndarray, taken: Collection[str]
) -> Scores:
    """Return the scores of the outputs `given`. A name that is `taken` or built in gets `own_`."""
    fitted, file = model.preprocessing, model.architecture.code.shown
    require_memory(16 * len(rows) * fitted.outputs, "`metrics`", "Lower filter.n_val and n_test.")
    outputs, targets = torch.tensor(given), []
    for block in split_into_blocks(fitted, np.arange(len(rows))):
        true = torch.from_numpy(true_values(fitted, decoded, rows[block]))
        targets.append(true if fitted.kind.has_classes else true.float())
        if not fitted.kind.has_classes:
            outputs[block] = torch.from_numpy(fitted.own_units(outputs[block].numpy())).float()
    pair = [outputs, torch.cat(targets)]
    if fitted.kind.rebuilds_input:
        pair = [values.view(-1, *fitted.shape) for values in pair]
    with model.architecture.running("metrics"):
        found = model.hooks["metrics"](*pair)
    if not isinstance(found, Mapping) or not all(map(_is_score, found.keys(), found.values())):
        raise SamebitsError(
            f"`metrics` in {file} returned {str(found)[:80]}. Return a dict of names, each with "
            'one number: {"top_2": 0.9}.'
        )
    scores = {}
    for name, value in found.items():
        if not math.isfinite(value):
            log.warning("the score %s is %s, and is left out", name, float(value))
        else:
            scores[f"own_{name}" if name in (*taken, *MEASURES) else name] = float(value) + 0.0
    return scores


def _is_score(name: object, value: object) -> bool:
    is_number = isinstance(value, Real) or (isinstance(value, Tensor) and value.numel() == 1)
    return is_number and isinstance(name, str) and name.isprintable() and name != ""
