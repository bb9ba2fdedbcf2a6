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

from samebits.base import streams
from samebits.base.portable import ordered_mean
from samebits.data.folds import assign_folds
from samebits.data.history import DIGEST, DIGESTS, SNAPSHOT_DIGEST, History, digest_column
from samebits.data.model_inputs import Examples
from samebits.data.streaming import row_slices, scratch_array
from samebits.nn.architecture import Architecture
from samebits.nn.ensemble import Ensemble, PiecewiseLinearEmbedding
from samebits.nn.losses import exact_losses
from samebits.nn.saved import SavedModel
from samebits.pipeline.train import loop
from samebits.pipeline.train.devices import threads_for
from samebits.pipeline.train.preflight import preflight
from samebits.pipeline.train.resolve_settings import Config, TrainingData
from samebits.pipeline.train.run import Run

log = logging.getLogger(__name__)

_SHARES = np.arange(9) / 8  # that the networks with the embedding may get
_SMALL_DATA = 1 << 26  # bytes. Each member in training holds a copy of its rows
_SMALL_STEP = 1 << 26  # weights times batch rows


Trained = tuple[nn.Module, loop.Outcome]


def fit_ensemble(config: Config, data: TrainingData, run: Run) -> tuple[SavedModel, History]:
    members, bins = (config.architecture.settings[key] for key in ("members", "bins"))
    rows, folds = _choose_folds(members, config.recipe.seed, data)
    plain, fitted = data.examples(rows), data.preprocessing
    # Only a table has numbers to embed, and its inputs are an array. Its val rows come last.
    trained_on = plain.x[: len(rows if members > 1 else data.rows["train"]) if bins else 0]
    embedding = PiecewiseLinearEmbedding.fit(trained_on, fitted.number_inputs, bins)
    architecture = replace(config.architecture, ramps=len(embedding.place))
    config = replace(config, architecture=architecture)

    networks, outcomes, held_outputs = {}, dict[str, loop.Outcome](), []
    for kind in architecture.kinds:
        examples = _embed(plain, embedding) if kind == "ramped" else plain
        trained = _train_members(kind, config, examples, folds, run)
        networks[kind] = [network.cpu() for network, _ in trained.values()]
        outcomes |= {name: outcome for name, (_, outcome) in trained.items()}
        if len(architecture.kinds) > 1:
            held_outputs.append(_predict_held_out(architecture, networks[kind], examples, folds))
    ensemble = Ensemble(networks, 0).eval()
    ensemble.ramps = embedding.eval()
    if held_outputs:
        share = _best_share(held_outputs, plain.take(folds >= 0), config.recipe.loss_weights)
        ensemble.shares.copy_(torch.tensor([1 - share, share]))
        log.info("blend: %g%% of the networks with the embedding", 100 * share)

    kept = [outcome.kept_epoch for outcome in outcomes.values()]
    log.info("kept the weights of epochs %s", ", ".join(map(str, kept)))
    about, held_out = {"kept_epochs": kept, "kept_epoch": statistics.median_low(kept)}, None
    if data.use.pool and members > 1:
        held_out = folds[np.searchsorted(rows, data.rows["val"])]
    return SavedModel(ensemble, fitted, about, architecture, held_out), _mean_history(outcomes)


def _choose_folds(members: int, seed: int, data: TrainingData) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to use, and the member that holds each out, or -1. With one, it is val."""
    if members == 1:
        parts = data.rows["train"], data.rows["val"]
        return np.concatenate(parts), np.repeat([-1, 0], [*map(len, parts)])
    rows, fitted = data.use.fitted_on(data.rows), data.preprocessing
    labels = fitted.targets(data.decoded, rows) if fitted.kind.has_classes else None
    seed, groups = streams.key(seed, "folds"), data.use.groups(data.decoded, rows)
    return rows, assign_folds(len(rows), members, seed % 2**32, labels, groups)


def _train_members(
    kind: str, config: Config, examples: Examples, folds: np.ndarray, run: Run
) -> dict[str, Trained]:
    """Train the networks of one kind, and return them by name."""
    whole, failed = config.architecture, Event()
    count = whole.settings["members"]
    names = [f"{kind} {number + 1}/{count}" for number in range(count)]

    def split(number: int) -> tuple[Examples, Examples]:
        return examples.take(folds != number), examples.take(folds == number)

    def stop_if_failed() -> None:
        if failed.is_set():
            raise CancelledError

    def train_member(number: int) -> Trained:
        member = whole.member(kind, number)
        recipe = replace(config.recipe, seed=member.settings["seed"])
        return run.train(plan, member, recipe, split(number), names[number], stop_if_failed)

    first = replace(config, architecture=whole.member(kind, 0))
    plan = preflight(first, *split(0), run.group, networks=count * len(whole.kinds))
    # Small replayed networks get a core each, which gains more than sharing each step.
    is_small = plan.step_size < _SMALL_STEP and examples.x.nbytes < _SMALL_DATA
    workers = min(count, torch.get_num_threads()) if is_small and plan.can_share_process else 1
    with threads_for(plan.step_size, force_one=workers > 1):
        return dict(zip(names, _map_in_threads(train_member, count, workers, failed), strict=True))


def _map_in_threads(
    function: Callable[[int], Trained], count: int, workers: int, failed: Event
) -> list[Trained]:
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


def _embed(examples: Examples, embedding: PiecewiseLinearEmbedding) -> Examples:
    shape = len(examples), examples.x.shape[1] + len(embedding.place)
    x = scratch_array(shape, np.float32)
    for block in row_slices(shape):
        x[block] = embedding(torch.from_numpy(examples.x[block]))
    return replace(examples, x=x)


@torch.no_grad()
def _predict_held_out(
    architecture: Architecture, networks: list[nn.Module], examples: Examples, folds: np.ndarray
) -> torch.Tensor:
    """Return, for each row that is held out, the outputs of the member that held it out."""
    outputs = torch.zeros(len(examples), architecture.outputs)
    for member, network in enumerate(networks):
        held = torch.from_numpy(np.flatnonzero(folds == member))
        for rows in held.split(architecture.prediction_batch) if len(held) else ():
            outputs[rows] = architecture.predict(
                network, torch.from_numpy(examples.x[rows.numpy()])
            )
    return outputs[torch.from_numpy(folds >= 0)]


def _best_share(outputs: list[torch.Tensor], held: Examples, weights: tuple[float, ...]) -> float:
    """Return the share of the second outputs that gives the least loss on the rows held out."""
    y = torch.from_numpy(np.asarray(held.y))
    by_row = np.array(weights)[y] if weights else 1.0
    by_row = by_row if held.weights is None else by_row * held.weights

    def loss(share: float) -> float:
        blended = outputs[0] * (1 - share) + outputs[1] * share
        return float(ordered_mean(exact_losses(blended, y) * by_row))

    return min(_SHARES.tolist(), key=loss) if len(y) else 0.5


def _mean_history(outcomes: dict[str, loop.Outcome]) -> History:
    """Return each epoch's mean over the networks, the digest of each, and those digests' sum.

    A network that has stopped keeps its last figures.
    """
    history = []
    longest = max(outcomes.values(), key=lambda outcome: len(outcome.history))
    for epoch, row in enumerate(longest.history):
        rows = {name: o.history[min(epoch, len(o.history) - 1)] for name, o in outcomes.items()}
        shared = {name: x for name, x in row.items() if all(name in r for r in rows.values())}
        means = {
            figure: math.fsum(found[figure] for found in rows.values()) / len(rows)
            for figure in shared.keys() - {"epoch", "lr", DIGEST, SNAPSHOT_DIGEST}
        }
        digests = {digest_column(name): found[DIGEST] for name, found in rows.items()}
        snapshots = {
            digest_column(name, SNAPSHOT_DIGEST): found[SNAPSHOT_DIGEST]
            for name, found in rows.items()
            if SNAPSHOT_DIGEST in found and found["epoch"] == row["epoch"]
        }
        figures = {name: value for name, value in shared.items() if name != SNAPSHOT_DIGEST} | means
        history.append(figures | {DIGEST: sum(digests.values()) % DIGESTS} | digests | snapshots)
    return history
