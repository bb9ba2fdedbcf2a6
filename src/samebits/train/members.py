"""Train an ensemble: each member holds out one fold of the rows, and is judged on it."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from samebits.arithmetic import exact
from samebits.arithmetic.portable import ordered_mean, streams
from samebits.base.memory import require_memory
from samebits.data.history import DIGEST, DIGESTS, History, digest_column
from samebits.data.model_inputs import Examples
from samebits.nn.architecture import Ensembled
from samebits.nn.ensemble import Ensemble, Ramps
from samebits.train.loop import Outcome
from samebits.train.recipe import Recipe
from samebits.train.runner import Job, Runner, Surroundings
from samebits.train.trainer import mlp_parameters

log = logging.getLogger(__name__)

_SHARES = np.arange(9) / 8  # that the ramped networks may get
_SCORED_ROWS = 1024
_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class Pool:
    """All the rows that members train on or hold out."""

    examples: Examples
    folds: np.ndarray  # the member that holds each row out, or -1 for none


def train_members(
    design: Ensembled, recipe: Recipe, pool: Pool, ramps: Ramps, surroundings: Surroundings
) -> tuple[Ensemble, dict[str, Outcome]]:
    """The ensemble, and each network's outcome by its name."""
    count = recipe.members * (1 + recipe.blend)
    size = 12 * count * mlp_parameters(design.part("ramped").widths)  # saving copies it twice
    require_memory(size, f"an ensemble of {count}", "Lower train.hidden or train.members.")
    ensemble, outcomes, held_outputs = design.build().eval(), {}, []
    ensemble.ramps = ramps
    for kind, networks in (("plain", ensemble.plain), ("ramped", ensemble.ramped)):
        if not networks:
            continue
        examples = _with_ramps(pool.examples, ramps) if kind == "ramped" else pool.examples
        job = partial(_job, recipe, Pool(examples, pool.folds), kind)
        runner = Runner(design.part(kind), recipe, *job(0)[:2], surroundings)
        for member, (trained, outcome) in enumerate(runner.train_members(len(networks), job)):
            networks[member].load_state_dict(trained.state_dict())
            outcomes[_name(recipe, kind, member)] = outcome
        if ensemble.plain and ensemble.ramped:
            held_outputs.append(_held_outputs(networks, examples, pool.folds, design.outputs))
    if held_outputs:
        share = _best_share(held_outputs, pool, recipe)
        ensemble.shares.copy_(torch.tensor([1 - share, share]))
        log.info("blend: %g%% of the ramped networks", 100 * share)
    return ensemble, outcomes


def _name(recipe: Recipe, kind: str, member: int) -> str:
    return f"{kind} {member + 1}/{recipe.members}"


def _job(recipe: Recipe, pool: Pool, kind: str, member: int) -> Job:
    is_held, seed = pool.folds == member, streams.key(recipe.seed, kind, member) % 2**32
    name = _name(recipe, kind, member)
    return pool.examples.take(~is_held), pool.examples.take(is_held), seed, name


def _with_ramps(examples: Examples, ramps: Ramps) -> Examples:
    shape = len(examples), examples.x.shape[1] + len(ramps.place)
    # Each member trains on a copy of its own rows.
    require_memory(8 * shape[0] * shape[1], "the data with its ramps", "Lower train.bins.")
    x, step = np.empty(shape, np.float32), max(1, _BLOCK_VALUES // shape[1])
    for start in range(0, len(x), step):
        x[start : start + step] = ramps(torch.from_numpy(examples.x[start : start + step]))
    return replace(examples, x=x)


@torch.no_grad()
def _held_outputs(
    networks: torch.nn.ModuleList, examples: Examples, folds: np.ndarray, width: int
) -> torch.Tensor:
    """For each row that is held out, the outputs of the member that held it out."""
    x, outputs = torch.from_numpy(examples.x), torch.zeros(len(examples), width)
    for member, network in enumerate(networks):
        held = torch.from_numpy(np.flatnonzero(folds == member))
        for start in range(0, len(held), _SCORED_ROWS):
            rows = held[start : start + _SCORED_ROWS]
            outputs[rows] = network(x[rows])
    return outputs[torch.from_numpy(folds >= 0)]


def _best_share(outputs: list[torch.Tensor], pool: Pool, recipe: Recipe) -> float:
    """The ramped networks' share that gives the least loss on the rows held out."""
    y = torch.from_numpy(np.asarray(pool.examples.y)[pool.folds >= 0])
    if not len(y):
        return 0.5

    def loss(share: float) -> float:
        blended = outputs[0] * (1 - share) + outputs[1] * share
        if not pool.examples.classifies:
            return float(ordered_mean(exact.squared_error(blended, y).numpy()))
        weights = np.array(recipe.loss_weights)[y] if recipe.loss_weights else 1.0
        return float(ordered_mean(exact.cross_entropy(blended, y).numpy() * weights))

    return min(_SHARES.tolist(), key=loss)


def mean_history(outcomes: dict[str, Outcome]) -> History:
    """Each epoch's mean over the networks, with the digest of each and the sum of those digests.

    A network that has stopped keeps its last figures.
    """
    history = []
    longest = max(outcomes.values(), key=lambda outcome: len(outcome.history))
    for epoch, row in enumerate(longest.history):
        rows = {name: o.history[min(epoch, len(o.history) - 1)] for name, o in outcomes.items()}
        means = {
            figure: math.fsum(found[figure] for found in rows.values()) / len(rows)
            for figure in row.keys() - {"epoch", "lr", DIGEST}
        }
        digests = {digest_column(name): found[DIGEST] for name, found in rows.items()}
        history.append(row | means | {DIGEST: sum(digests.values()) % DIGESTS} | digests)
    return history
