"""All that it takes to build a network again, and to get its predictions."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from samebits.arithmetic.portable import streams
from samebits.base.errors import SamebitsError, choices
from samebits.mlp import network as mlp
from samebits.mlp.ensemble import Ensemble
from samebits.nn.model_file import ModelFile
from samebits.nn.seeding import computing
from samebits.project.catalog import BUILT_IN

Loss = Callable[[Any, Tensor], Tensor]

_SAMPLE_ROWS = 4


def built_in_code() -> ModelFile:
    return ModelFile.read(Path(mlp.__file__))


@dataclass(frozen=True)
class Architecture(ABC):
    code: ModelFile
    inputs: tuple[int, ...]  # one row's shape
    outputs: int
    settings: dict[str, Any]  # those of `train`

    @staticmethod
    def of(
        code: ModelFile,
        inputs: tuple[int, ...],
        outputs: int,
        settings: dict[str, Any],
        ramps: int = 0,
    ) -> "Architecture":
        if settings.get("model", BUILT_IN) != BUILT_IN:
            return FromFile(code, inputs, outputs, settings)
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
        """A few fixed rows of values in [0, 1], which stand in for data."""
        values = streams.uniform(streams.key(0, "sample"), _SAMPLE_ROWS * math.prod(self.inputs))
        return torch.from_numpy(np.abs(values)).view(_SAMPLE_ROWS, *self.inputs)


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
        module = mlp if self.code.path == Path(mlp.__file__) else self.code.run()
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


@dataclass(frozen=True)
class Built:
    network: nn.Module
    loss: Loss | None  # the file's own
    module: ModuleType


class FromFile(Architecture):
    """A file of ordinary PyTorch, which is exact because it runs within `samebits.exact`."""

    @property
    def prediction_batch(self) -> int:
        return int(self.settings["batch_size"])  # it is known to fit in memory

    def build(self) -> nn.Module:
        return self.build_all().network

    def build_all(self) -> Built:
        stream = streams.key(self.settings["seed"], "build")
        with computing(self.settings, stream), self.code.explained():
            module = self.code.run()
            build, loss = getattr(module, "build", None), getattr(module, "loss", None)
            if not callable(build):
                raise SamebitsError(
                    f"{self.code.shown} has no function `build`. "
                    "Add `def build(inputs, outputs)`, which returns an nn.Module."
                )
            for_build, for_loss = self._share_options(build, loss)
            network = build(self.inputs, self.outputs, **for_build)
            if not isinstance(network, nn.Module):
                raise SamebitsError(
                    f"`build` in {self.code.shown} returned {type(network).__name__}. "
                    "Return an nn.Module."
                )
            if any(map(nn.parameter.is_lazy, (*network.parameters(), *network.buffers()))):
                with torch.no_grad():
                    network.eval()(self.sample())
        if loss is not None and "model" in _named(loss):
            for_loss["model"] = network
        return Built(network.cpu(), None if loss is None else partial(loss, **for_loss), module)

    def predict(self, network: nn.Module, x: Tensor) -> Tensor:
        stream = streams.key(self.settings["seed"], "predict")
        with computing(self.settings, stream, x.device), self.code.explained():
            returned = network(x.clone())  # the caller's rows are safe from in-place layers
        return self.prediction(returned, len(x)).reshape(len(x), self.outputs)

    def _share_options(self, build: Any, loss: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Each function gets the options that it names, and `**options` gets them all."""
        options = self.settings["options"]
        named = [_named(build), [] if loss is None else _named(loss)]
        known = sorted({*named[0], *named[1]} - {"model"} | {*named[0]})
        for key in options:
            if key not in known and "**" not in known:
                raise SamebitsError(
                    f"train.options.{key}: {self.code.shown} takes no such option. "
                    + (choices(known, key) if known else "It takes none.")
                    + f" Remove it with -S '~train.options.{key}'."
                )
        for_build, for_loss = (
            {key: value for key, value in options.items() if key in names or "**" in names}
            for names in named
        )
        return for_build, for_loss


def _named(function: Callable[..., Any]) -> list[str]:
    """The parameters after the first two, with `**` for one that takes any keyword."""
    found = inspect.signature(function.forward if isinstance(function, nn.Module) else function)
    return [
        "**" if parameter.kind is parameter.VAR_KEYWORD else name
        for name, parameter in list(found.parameters.items())[2:]
    ]
