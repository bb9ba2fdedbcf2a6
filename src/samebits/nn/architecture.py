"""All that it takes to build a network again, and to get its predictions."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from samebits.base import streams
from samebits.base.errors import SamebitsError
from samebits.base.spelling import setting
from samebits.mode.numerics.draws import USE_EDITION_1_DRAWS
from samebits.nn.ensemble import Ensemble
from samebits.nn.hooks import Hooks, bind_options, find_hooks, option_names
from samebits.nn.model_file import ModelFile
from samebits.nn.seeding import CPU, seeded_arithmetic
from samebits.project.catalog import MLP

_SAMPLE_ROWS = 4
_MLP_BATCH = 1024


@dataclass(frozen=True)
class Built:
    network: nn.Module
    hooks: Hooks = field(default_factory=dict)  # the file's functions, with their options
    modules: list[ModuleType] = field(default_factory=list)  # the file's, and then its helpers'


@dataclass(frozen=True)
class Architecture:
    code: ModelFile
    inputs: tuple[int, ...]  # one row's shape
    outputs: int
    settings: dict[str, Any]  # those of `train`
    vocabulary: int = 0  # if the inputs are token ids
    ramps: int = 0  # the width of an ensemble's embedding

    @property
    def name(self) -> str:
        return str(self.settings["model"])

    @property
    def widths(self) -> tuple[int, ...]:
        """The MLP's widths, from its inputs to its outputs. Empty for any other model."""
        if self.name != MLP:
            return ()
        return (math.prod(self.inputs), *self.settings["hidden"], self.outputs)

    @property
    def prediction_batch(self) -> int:
        """The rows to predict at once. For most models, only a training batch is known to fit."""
        return _MLP_BATCH if self.name == MLP else int(self.settings["batch_size"])

    @property
    def is_ensemble(self) -> bool:
        return bool(self.settings.get("members", 1) > 1 or self.settings.get("bins"))

    @property
    def is_migrated(self) -> bool:
        """Whether it was trained in an arithmetic of releases 0.1 to 0.3 that has since gone."""
        return "edition" not in self.settings

    @property
    def kinds(self) -> list[str]:
        """An ensemble's kinds of network: "plain", and "ramped", which gets the embedding."""
        wanted = {"plain": self.settings["blend"] or not self.ramps, "ramped": self.ramps}
        return [kind for kind, is_wanted in wanted.items() if is_wanted]

    def member(self, kind: str, number: int) -> "Architecture":
        """Return one of an ensemble's networks, with a seed of its own."""
        inputs = (self.inputs[0] + self.ramps,) if kind == "ramped" else self.inputs
        own = {"seed": streams.key(self.settings["seed"], kind, number) % 2**32}
        settings = self.settings | own | {"members": 1, "bins": 0}
        return replace(self, inputs=inputs, settings=settings, ramps=0)

    def build(self) -> nn.Module:
        """Return the network with its initial weights, on the CPU."""
        return self.build_all().network

    def build_all(self) -> Built:
        if not self.is_ensemble:
            return self._build_one()
        numbers = range(self.settings["members"])
        built = {kind: [self.member(kind, n)._build_one() for n in numbers] for kind in self.kinds}
        networks = {kind: [one.network for one in some] for kind, some in built.items()}
        ensemble, hooks = Ensemble(networks, self.ramps), built[self.kinds[0]][0].hooks
        # The members' codes have nothing in common, so only `metrics` is kept.
        if (metrics := hooks.get("metrics")) is None:
            return Built(ensemble)
        if isinstance(metrics, partial) and "model" in metrics.keywords:
            metrics = partial(metrics, model=ensemble)
        return Built(ensemble, {"metrics": metrics})

    def _build_one(self) -> Built:
        options = dict(self.settings["options"])
        if self.name == MLP:
            options |= {key: self.settings[key] for key in ("hidden", "dropout")}
        with self.running("build"):
            modules = self.code.run()
            found = find_hooks(self.code, modules[0])[0]
            taken = set(option_names("build", found["build"]))
            if self.name == MLP and "**" not in taken and not {"hidden", "dropout"} <= taken:
                raise SamebitsError(
                    f"`build` in {self.code.shown} must take `hidden` and `dropout`, which are "
                    "train settings. Or give the file another name, and set "
                    f"{setting('train.model')} to that."
                )
            hooks = bind_options(self.code, found, options)
            build = hooks.pop("build")
            if self.vocabulary and "vocabulary" in option_names("build", build):
                build = partial(build, vocabulary=options.get("vocabulary", self.vocabulary))
            network = build(self.inputs, self.outputs)
            if not isinstance(network, nn.Module):
                raise SamebitsError(
                    f"`build` in {self.code.shown} returned {type(network).__name__}. "
                    "Return an nn.Module."
                )
            if any(map(nn.parameter.is_lazy, (*network.parameters(), *network.buffers()))):
                with torch.no_grad():
                    network.eval()(self.sample())
        for name, function in hooks.items():
            if "model" in option_names(name, found[name]):
                hooks[name] = partial(function, model=network)
        return Built(network.cpu(), hooks, modules)

    @contextmanager
    def running(self, purpose: str | int, device: torch.device = CPU) -> Iterator[None]:
        """Run the file's code in its arithmetic, seeded by `purpose`: a name or a stream's key."""
        seed, is_exact = self.settings["seed"], self.settings["arithmetic"] == "exact"
        stream = purpose if isinstance(purpose, int) else streams.key(seed, purpose)
        before = USE_EDITION_1_DRAWS.set(self.is_migrated)
        try:
            with (
                seeded_arithmetic(stream, device, is_exact, self.code.uses_only_torch),
                self.code.report_errors(),
            ):
                yield
        finally:
            USE_EDITION_1_DRAWS.reset(before)

    def predict(self, network: Callable[[Tensor], Any], x: Tensor) -> Tensor:
        """Return the outputs of a network in evaluation mode, of shape (rows, outputs)."""
        with self.running("predict", x.device):
            returned = network(x.clone())  # the caller's rows are safe from in-place layers
        return self.prediction(returned, len(x)).reshape(len(x), self.outputs)

    def prediction(self, returned: Any, rows: int) -> Tensor:
        """Return the prediction among what a network returned, in the shape that it has there."""
        first = returned[0] if isinstance(returned, tuple | list) and returned else returned
        if not isinstance(first, Tensor) or not first.is_floating_point():
            found = first.dtype if isinstance(first, Tensor) else type(first).__name__
            raise SamebitsError(
                f"the model in {self.code.shown} returned {found}. Return a tensor of floats, "
                "or a tuple that starts with one."
            )
        if first.numel() != rows * self.outputs or (rows != 1 and len(first) != rows):
            raise SamebitsError(
                f"the model in {self.code.shown} returned shape {tuple(first.shape)} for {rows} "
                f"rows. Return ({rows}, {self.outputs}): `outputs` values for each row."
            )
        return first

    def sample(self) -> Tensor:
        """Return a few fixed rows of values in [0, 1], or of token ids, which stand in for data."""
        values = streams.uniform(streams.key(0, "sample"), _SAMPLE_ROWS * math.prod(self.inputs))
        x = torch.from_numpy(np.abs(values)).view(_SAMPLE_ROWS, *self.inputs)
        return (x * self.vocabulary).long() % self.vocabulary if self.vocabulary else x
