"""All that it takes to build a network again, and to get its predictions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from samebits.arithmetic.portable import streams
from samebits.base.errors import SamebitsError
from samebits.mlp import network as mlp
from samebits.mlp.ensemble import Ensemble
from samebits.nn.hooks import Hooks, find_hooks, parameters, with_options
from samebits.nn.model_file import ModelFile
from samebits.nn.seeding import CPU, computing
from samebits.project.catalog import BUILT_IN

_SAMPLE_ROWS = 4


def built_in_code() -> ModelFile:
    return ModelFile.read(Path(mlp.__file__))


@dataclass(frozen=True)
class Built:
    network: nn.Module
    hooks: Hooks = field(default_factory=dict)  # the file's functions, with their options
    modules: list[ModuleType] = field(default_factory=list)  # the file's, and then its helpers'


@dataclass(frozen=True)
class Architecture(ABC):
    code: ModelFile
    inputs: tuple[int, ...]  # one row's shape
    outputs: int
    settings: dict[str, Any]  # those of `train`
    vocabulary: int = field(default=0, kw_only=True)  # if the inputs are token ids

    @staticmethod
    def of(
        code: ModelFile,
        inputs: tuple[int, ...],
        outputs: int,
        settings: dict[str, Any],
        ramps: int = 0,
        vocabulary: int = 0,
    ) -> "Architecture":
        if settings.get("model", BUILT_IN) != BUILT_IN:
            return FromFile(code, inputs, outputs, settings, vocabulary=vocabulary)
        if settings.get("members", 1) > 1 or settings.get("bins"):
            return Ensembled(code, inputs, outputs, settings, ramps)
        return BuiltIn(code, inputs, outputs, settings)

    @property
    def name(self) -> str:
        return str(self.settings["model"])

    @property
    @abstractmethod
    def prediction_batch(self) -> int: ...

    @abstractmethod
    def build(self) -> nn.Module:
        """The network with its initial weights, on the CPU."""

    def build_all(self) -> Built:
        return Built(self.build())

    @contextmanager
    def running(self, purpose: str | int, device: torch.device = CPU) -> Iterator[None]:
        """For a file's own code. Its draws follow from `purpose`: a name, or a stream's key."""
        seed = self.settings["seed"]
        stream = purpose if isinstance(purpose, int) else streams.key(seed, purpose)
        with computing(self.settings, stream, device), self.code.explained():
            yield

    @abstractmethod
    def predict(self, network: nn.Module, x: Tensor) -> Tensor:
        """The outputs of a network in evaluation mode, of shape (rows, outputs)."""

    def prediction(self, returned: Any, rows: int) -> Tensor:
        """The prediction among what a network returned, in the shape that it has there."""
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
        """A few fixed rows of values in [0, 1], or of token ids, which stand in for data."""
        values = streams.uniform(streams.key(0, "sample"), _SAMPLE_ROWS * math.prod(self.inputs))
        x = torch.from_numpy(np.abs(values)).view(_SAMPLE_ROWS, *self.inputs)
        return (x * self.vocabulary).long() % self.vocabulary if self.vocabulary else x


class BuiltIn(Architecture):
    """The MLP, whose layers are exact by themselves."""

    prediction_batch = 1024

    @property
    def name(self) -> str:
        return "-".join(map(str, self.widths))

    @property
    def widths(self) -> tuple[int, ...]:
        return (math.prod(self.inputs), *self.settings["hidden"], self.outputs)

    def build(self) -> nn.Module:
        module = mlp if self.code.path == Path(mlp.__file__) else self.code.run()[0]
        used = self.settings
        return module.MLP(self.widths, used["dropout"], used["arithmetic"], used["seed"])

    def predict(self, network: nn.Module, x: Tensor) -> Tensor:
        outputs: Tensor = network(x)
        return outputs


@dataclass(frozen=True)
class Ensembled(BuiltIn):
    """An `Ensemble` of such MLPs. Where no number is embedded, it has only plain ones."""

    ramps: int = 0  # the width of the embedding

    def part(self, kind: str) -> BuiltIn:
        """One of its networks: plain or ramped."""
        inputs = (self.inputs[0] + self.ramps,) if kind == "ramped" else self.inputs
        return BuiltIn(self.code, inputs, self.outputs, self.settings)

    def build(self) -> Ensemble:
        wanted = {"plain": self.settings["blend"] or not self.ramps, "ramped": self.ramps > 0}
        plain, ramped = (
            [self.part(kind).build() for _ in range(self.settings["members"] * is_wanted)]
            for kind, is_wanted in wanted.items()
        )
        return Ensemble(plain, ramped, self.ramps)


class FromFile(Architecture):
    """A file of ordinary PyTorch, which is exact because it runs within `samebits.exact`."""

    @property
    def prediction_batch(self) -> int:
        return int(self.settings["batch_size"])  # it is known to fit in memory

    def build(self) -> nn.Module:
        return self.build_all().network

    def build_all(self) -> Built:
        with self.running("build"):
            modules = self.code.run()
            found = find_hooks(self.code, modules[0])[0]
            hooks = with_options(self.code, found, self.settings["options"])
            build = hooks.pop("build")
            if self.vocabulary and "vocabulary" in parameters("build", build):
                build = partial(
                    build, vocabulary=self.settings["options"].get("vocabulary", self.vocabulary)
                )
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
            if "model" in parameters(name, found[name]):
                hooks[name] = partial(function, model=network)
        return Built(network.cpu(), hooks, modules)

    def predict(self, network: nn.Module, x: Tensor) -> Tensor:
        with self.running("predict", x.device):
            returned = network(x.clone())  # the caller's rows are safe from in-place layers
        return self.prediction(returned, len(x)).reshape(len(x), self.outputs)
