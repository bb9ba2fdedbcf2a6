"""Train an ensemble: each member holds out one fold of the rows, and is validated on it.

Networks that get the embedding are called `ramped` in stored files, and in their seeds.
"""

import logging
import math
import statistics
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import replace
from threading import Event

import numpy as np
import torch
from torch import nn

from samebits.arithmetic.portable import ordered_mean, streams
from samebits.base.memory import require_memory
from samebits.data.folds import assign_folds
from samebits.data.history import DIGEST, DIGESTS, History, digest_column
from samebits.data.model_inputs import Examples
from samebits.mlp import on_grid
from samebits.mlp.ensemble import PiecewiseLinearEmbedding
from samebits.mlp.trainer import VALIDATION_BATCH, mlp_parameters
from samebits.nn.architecture import Ensembled
from samebits.nn.saved import SavedModel
from samebits.train import loop
from samebits.train.checkpoint import Checkpoints
from samebits.train.config import Config, TrainingData
from samebits.train.devices import threads_for
from samebits.train.preflight import preflight
from samebits.train.progress import Reporter

log = logging.getLogger(__name__)

_SHARES = np.arange(9) / 8  # that the networks with the embedding may get
_BLOCK_VALUES = 1 << 20
_SMALL_DATA = 1 << 26  # bytes. Each member in training holds a copy of its rows


def fit_ensemble(
    architecture: Ensembled,
    config: Config,
    data: TrainingData,
    checkpoints: Checkpoints | None,
    reporter: Reporter,
) -> tuple[SavedModel, History]:
    rows, folds = _folds(config, data)
    plain, fitted = data.examples(rows), data.preprocessing
    trained_on = plain.x if config.members > 1 else plain.x[folds < 0]
    embedding = PiecewiseLinearEmbedding.fit(trained_on, fitted.number_inputs, config.bins)
    architecture = replace(architecture, ramps=len(embedding.place))
    count = config.members * (1 + architecture.settings["blend"])
    size = 12 * count * mlp_parameters(architecture.part("ramped").widths)  # saving copies it twice
    require_memory(size, f"an ensemble of {count}", "Lower train.hidden or train.members.")

    ensemble, held_outputs = architecture.build().eval(), []
    outcomes: dict[str, loop.Outcome] = {}
    ensemble.ramps = embedding
    for kind, networks in (("plain", ensemble.plain), ("ramped", ensemble.ramped)):
        if networks:
            examples = _embedded(plain, embedding) if kind == "ramped" else plain
            part = replace(config, architecture=architecture.part(kind))
            outcomes |= _train_members(networks, kind, part, examples, folds, checkpoints, reporter)
            if ensemble.plain and ensemble.ramped:
                held_outputs.append(_held_outputs(networks, examples, folds, architecture.outputs))
    if held_outputs:
        share = _best_share(held_outputs, plain.take(folds >= 0), config.recipe.loss_weights)
        ensemble.shares.copy_(torch.tensor([1 - share, share]))
        log.info("blend: %g%% of the networks with the embedding", 100 * share)

    kept = [outcome.kept_epoch for outcome in outcomes.values()]
    log.info("kept the weights of epochs %s", ", ".join(map(str, kept)))
    about, held_out = {"kept_epochs": kept, "kept_epoch": statistics.median_low(kept)}, None
    if data.use.pool and config.members > 1:
        held_out = folds[np.searchsorted(rows, data.rows["val"])]
    return SavedModel(ensemble, fitted, about, architecture, held_out), _mean_history(outcomes)


def _folds(config: Config, data: TrainingData) -> tuple[np.ndarray, np.ndarray]:
    """The rows to use, and the member that holds each out, or -1. A lone one holds out val."""
    if config.members == 1:
        parts = data.rows["train"], data.rows["val"]
        return np.concatenate(parts), np.repeat([-1, 0], [*map(len, parts)])
    rows, fitted = data.use.fitted_on(data.rows), data.preprocessing
    labels = fitted.targets(data.decoded, rows) if fitted.kind.has_classes else None
    seed, groups = streams.key(config.recipe.seed, "folds"), data.use.groups(data.decoded, rows)
    return rows, assign_folds(len(rows), config.members, seed % 2**32, labels, groups)


def _train_members(
    networks: nn.ModuleList,
    kind: str,
    config: Config,
    examples: Examples,
    folds: np.ndarray,
    checkpoints: Checkpoints | None,
    reporter: Reporter,
) -> dict[str, loop.Outcome]:
    """Train `networks`, and return each one's outcome by its name."""
    engine = preflight(config, examples.take(folds != 0), examples.take(folds == 0))
    names, failed = [f"{kind} {k + 1}/{len(networks)}" for k in range(len(networks))], Event()

    def train_member(member: int) -> loop.Outcome:
        recipe = replace(config.recipe, seed=streams.key(config.recipe.seed, kind, member) % 2**32)
        train, val = examples.take(folds != member), examples.take(folds == member)
        trainer = engine.trainer(recipe, train, val)
        checkpoint = checkpoints.open(engine, recipe, train, val) if checkpoints else None
        with reporter(recipe.epochs, names[member]) as report:

            def on_epoch(row: dict[str, float]) -> None:
                report(row)
                if failed.is_set():
                    raise CancelledError

            outcome = loop.train(trainer, checkpoint, on_epoch, save_at_end=True)
        networks[member].load_state_dict(trainer.model.state_dict())
        return outcome

    # Small compiled networks get a core each, which gains more than sharing each step.
    is_small = engine.is_compiled and examples.x.nbytes < _SMALL_DATA
    workers = min(len(networks), torch.get_num_threads()) if is_small else 1
    with threads_for(engine.step_size, force_one=workers > 1):
        return dict(zip(names, _map(train_member, len(names), workers, failed), strict=True))


def _map(
    function: Callable[[int], loop.Outcome], count: int, workers: int, failed: Event
) -> list[loop.Outcome]:
    if workers == 1:
        return [*map(function, range(count))]
    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = [pool.submit(function, member) for member in range(count)]
            for future in as_completed(futures):
                future.result()
        except BaseException:  # an error or Ctrl-C: the others end with their epoch
            failed.set()
            pool.shutdown(cancel_futures=True)
            raise
    return [future.result() for future in futures]


def _embedded(examples: Examples, embedding: PiecewiseLinearEmbedding) -> Examples:
    shape = len(examples), examples.x.shape[1] + len(embedding.place)
    require_memory(8 * shape[0] * shape[1], "the data with its embedding", "Lower train.bins.")
    x, step = np.empty(shape, np.float32), max(1, _BLOCK_VALUES // shape[1])
    for start in range(0, len(x), step):
        x[start : start + step] = embedding(torch.from_numpy(examples.x[start : start + step]))
    return replace(examples, x=x)


@torch.no_grad()
def _held_outputs(
    networks: nn.ModuleList, examples: Examples, folds: np.ndarray, width: int
) -> torch.Tensor:
    """For each row that is held out, the outputs of the member that held it out."""
    x, outputs = torch.from_numpy(examples.x), torch.zeros(len(examples), width)
    for member, network in enumerate(networks):
        held = torch.from_numpy(np.flatnonzero(folds == member))
        for rows in held.split(VALIDATION_BATCH) if len(held) else ():
            outputs[rows] = network(x[rows])
    return outputs[torch.from_numpy(folds >= 0)]


def _best_share(outputs: list[torch.Tensor], held: Examples, weights: tuple[float, ...]) -> float:
    """The share of the second outputs that gives the least loss on the rows held out."""
    y = torch.from_numpy(np.asarray(held.y))
    by_row = np.array(weights)[y] if weights else 1.0
    by_row = by_row if held.weights is None else by_row * held.weights

    def loss(share: float) -> float:
        blended = outputs[0] * (1 - share) + outputs[1] * share
        measure = on_grid.cross_entropy if held.classifies else on_grid.squared_error
        return float(ordered_mean(measure(blended, y).numpy() * by_row))

    return min(_SHARES.tolist(), key=loss) if len(y) else 0.5


def _mean_history(outcomes: dict[str, loop.Outcome]) -> History:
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
