"""The built-in MLP's epochs and validation on the compiled step."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from samebits.arithmetic.portable import ordered_mean, streams
from samebits.data.model_inputs import Examples
from samebits.mlp import on_grid
from samebits.mlp.compiled.network import DropoutMask, Network, is_mostly_padding
from samebits.mlp.compiled.records import Data, OptimizerState
from samebits.mlp.layers import Draws, Dropout
from samebits.mlp.optimizers import BETA2, EPSILON, TINY, single
from samebits.mlp.recipe import Recipe
from samebits.mlp.trainer import STEPS_BETWEEN_ZEROING, MLPTrainer
from samebits.nn.batches import PixelScaler

_SCORED_ROWS = 128


class CompiledTrainer(MLPTrainer):
    """`state` gives `MLPTrainer`'s own tensors, so both have the same checkpoints."""

    loses_to_torch = staticmethod(is_mostly_padding)

    def __init__(self, train: Examples, val: Examples, outputs: int, recipe: Recipe) -> None:
        super().__init__(train, val, outputs, recipe, torch.device("cpu"))
        widths = self.widths
        self._train = _data(train, widths, recipe.label_smoothing, recipe.loss_weights)
        self._val = _data(val, widths, 0.0, recipe.loss_weights) if len(val) else None
        self._vectors = {n: t.numpy() for n, t in self.optimizer.state.items() if n != "powers"}
        capacity = max(min(recipe.batch_size, len(train)), min(_SCORED_ROWS, len(val)))
        self._network = Network(widths, capacity, list(self._vectors))
        self._dropouts = [part for part in self.model.modules() if isinstance(part, Dropout)]
        # The optimizer's moments stay in the kernels' layout until someone asks for them.
        self._kept_inside: list[str] = []

    def state(self) -> dict[str, Tensor]:
        while self._kept_inside:
            name = self._kept_inside.pop()
            self._network.save(name, self._vectors[name])
        return super().state()

    def epoch(self, number: int) -> Tensor:
        recipe, rows, steps = self.recipe, self.batches.rows, len(self.batches)
        data = replace(
            self._train,
            order=streams.permutation(streams.key(recipe.seed, "shuffle", number), rows),
            shift=recipe.shift,
            shift_stream=_advance(self.shift.draws, steps if recipe.shift else 0),
        )
        dropout = [
            DropoutMask(d._dropped, d._scale, _advance(d.draws, steps * bool(d._dropped)))
            for d in self._dropouts
        ]
        for name in self._vectors.keys() - self._kept_inside:
            self._network.load(name, self._vectors[name])
        threads = torch.get_num_threads()
        self._network.train(data, self._descent(number), dropout, recipe.batch_size, threads)
        self._network.save("weights", self._vectors["weights"])
        self._kept_inside = [name for name in self._vectors if name != "weights"]
        return _mean_of_batches(torch.from_numpy(data.losses), recipe.batch_size)

    def validate(self) -> dict[str, float]:
        if self._val is None:
            return {}
        self._network.load("weights", self._vectors["weights"])
        self._network.score(self._val, self._descent(0), torch.get_num_threads())
        scores = {"val_loss": self._val.losses}
        if self.classifies:
            scores["val_accuracy"] = self._val.hits
        with np.errstate(invalid="ignore"):
            return {name: float(ordered_mean(values)) for name, values in scores.items()}

    def _descent(self, epoch: int) -> OptimizerState:
        recipe, powers = self.recipe, self.optimizer.state.get("powers")
        return OptimizerState(
            is_adamw=powers is not None,
            lr=single(recipe.learning_rate(epoch)),
            momentum=single(recipe.momentum),
            beta2=single(BETA2),
            epsilon=single(EPSILON),
            weight_decay=single(recipe.weight_decay),
            powers=np.empty(0, np.float32) if powers is None else powers.numpy(),
            corrections=np.empty(2, np.float32),
            tiny=TINY,
            zeroing_period=STEPS_BETWEEN_ZEROING,
            steps_before=epoch * len(self.batches),
        )


def _advance(draws: Draws, calls: int) -> int:
    """Move a stream on as that many calls would, and return where it was."""
    start = int(draws.state)
    draws.state.fill_(streams.signed(start + calls * (streams.GAMMA << 32)))
    return start


def _mean_of_batches(losses: Tensor, batch: int) -> Tensor:
    """With the roundings of `TorchTrainer.epoch`, which adds up a batch at a time."""
    full, total = len(losses) // batch * batch, 0.0
    for batches in (losses[:full].view(-1, batch), losses[full:][None]):
        for mean in on_grid.mean(batches).tolist() if batches.numel() else ():
            total += mean * batches.shape[1]
    return torch.tensor(total * (1 / len(losses)), dtype=torch.float64)


def _data(
    examples: Examples, widths: tuple[int, ...], smoothing: float, loss_weights: tuple[float, ...]
) -> Data:
    x, y, rows, outputs = np.ascontiguousarray(examples.x), examples.y, len(examples), widths[-1]
    targets = x if y is None else y
    if x.size != rows * widths[0] or targets.size != rows * (1 if examples.classifies else outputs):
        raise ValueError("the examples do not fit the network")  # a kernel would read past them
    channels, height, width = x.shape[1:] if x.ndim == 4 else (1, 1, widths[0])
    no_numbers, has_targets = np.empty(0, np.float32), y is not None and not examples.classifies
    weights = np.ones(rows, np.float32) if examples.weights is None else examples.weights
    shades = no_numbers
    if examples.pixels:
        every = torch.arange(256, dtype=torch.uint8).repeat(channels, 1, 1)
        shades = PixelScaler(examples.pixels)(every).numpy()
    return Data(
        order=np.arange(rows),
        numbers=no_numbers if examples.pixels else x,
        has_pixels=bool(examples.pixels),
        pixels=x if examples.pixels else np.empty(0, np.uint8),
        shades=shades,
        channels=channels,
        height=height,
        width=width,
        shift=0,
        shift_stream=0,
        classifies=examples.classifies,
        labels=np.ascontiguousarray(targets if examples.classifies else [], np.int64),
        targets=np.ascontiguousarray(targets) if has_targets else no_numbers,
        rebuilds_input=y is None,
        label_share=(1 - smoothing) + smoothing / outputs,
        other_share=smoothing / outputs,
        loss_weights=weights * np.array(loss_weights, np.float32)[y] if loss_weights else weights,
        losses=np.empty(rows),
        hits=np.empty(rows, np.uint8),
    )
