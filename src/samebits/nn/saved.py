"""A trained model on disk: weights.npz, model.json, and its source as model.py.

The files that it imports lie in models/, and those that it would download in pretrained/.
"""

import logging
import zipfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from samebits.base.errors import SamebitsError
from samebits.base.storage import (
    atomic_folder,
    check_version,
    read_json,
    tree_digest,
    write_text,
    write_versioned,
)
from samebits.data.arrays import read_array, write_array, write_npz
from samebits.data.model_inputs import Examples
from samebits.data.preprocessing import Preprocessing
from samebits.data.streaming import Rows
from samebits.nn.architecture import Architecture
from samebits.nn.batches import example_loader
from samebits.nn.hooks import Hooks
from samebits.nn.migration import migrated
from samebits.nn.pretrained import copy_pinned
from samebits.nn.signature import Signature
from samebits.nn.trust import (
    damaged_model_error,
    trusted_code,
    trusted_code_of_format_1,
    trusted_downloads,
)
from samebits.nn.weights import check_round_trip, stored_weights

log = logging.getLogger(__name__)

FILES = {"weights.npz", "model.json", "model.py", "held_out.npy", "models", "pretrained"}

_DAMAGE = (zipfile.BadZipFile, EOFError, ValueError, KeyError, TypeError, RuntimeError)


@dataclass(frozen=True)
class SavedModel:
    network: nn.Module
    preprocessing: Preprocessing
    about: dict[str, Any]  # the epochs that were kept; once loaded, all of model.json
    architecture: Architecture
    # If an ensemble trained on the val rows too: for each of them, the member that did not.
    held_out: np.ndarray | None = None
    hooks: Hooks = field(default_factory=dict)  # once loaded: metrics, encode and decode

    def save(self, folder: Path) -> None:
        architecture, code = self.architecture, self.architecture.code
        content = self.about | {
            **({"widths": architecture.widths} if architecture.widths else {}),
            "settings": architecture.settings,
            "architecture": {
                "inputs": architecture.inputs,
                "outputs": architecture.outputs,
                "parameters": sum(parameter.numel() for parameter in self.network.parameters()),
                "ramps": architecture.ramps,
                "source_sha256": code.sha256,
                **({"pretrained_sha256": tree_digest(code.pinned)} if code.pinned else {}),
                "signature": asdict(check_round_trip(architecture, self.network)),
            },
            "preprocessing": self.preprocessing.to_json(),
        }
        with atomic_folder(folder) as written:
            write_npz(written / "weights.npz", stored_weights(architecture, self.network))
            if self.held_out is not None:
                write_array(written / "held_out.npy", self.held_out)
            write_text(written / "model.py", code.source)
            for name, helper in code.helpers.items():
                write_text(written / "models" / name, helper.source)
            if code.pinned:
                copy_pinned(code.pinned, written / "pretrained")
            write_versioned(written / "model.json", content, 3 if architecture.is_migrated else 4)

    @classmethod
    def load(cls, folder: Path, trust_code: bool = False) -> "SavedModel":
        """Open a model's folder, and build the network with the code that trained it."""
        about = read_json(folder / "model.json")
        check_version(folder / "model.json", version := about.pop("format_version", None))
        try:
            preprocessing = Preprocessing.from_json(about.pop("preprocessing"))
            recorded = about.get("architecture")  # format 1 has none, and was always the MLP
            if recorded:
                code = trusted_code(folder, recorded["source_sha256"], trust_code)
                if pinned := recorded.get("pretrained_sha256"):
                    code = replace(code, pinned=trusted_downloads(folder, pinned, trust_code))
                shape = tuple(recorded["inputs"]), recorded["outputs"]
            else:
                shape = tuple(about["widths"][:1]), about["widths"][-1]
                code = trusted_code_of_format_1(folder, trust_code)
            ramps = (recorded or {}).get("ramps", 0)
            architecture = Architecture(
                code, *shape, about["settings"], preprocessing.vocabulary, ramps
            )
            architecture = migrated(architecture) if version < 4 else architecture
            with (folder / "weights.npz").open("rb") as file, np.load(file) as stored:
                weights = {name: torch.from_numpy(values) for name, values in stored.items()}
            built = architecture.build_all()
            network = built.network.eval()
            network.load_state_dict(weights)
            if recorded:
                _require_same_outputs(
                    folder, architecture, network, Signature(**recorded["signature"])
                )
        except _DAMAGE as error:
            raise damaged_model_error(folder, " ".join(str(error).split())[:200]) from None
        held_out = read_array(path) if (path := folder / "held_out.npy").exists() else None
        hooks = {k: hook for k, hook in built.hooks.items() if k in ("metrics", "encode", "decode")}
        if callable(method := getattr(type(network), "decode", None)):
            hooks.setdefault("decode", method)
        return cls(network, preprocessing, about, architecture, held_out, hooks)

    def outputs(self, x: Rows, member: int | None = None) -> Tensor:
        """Return the outputs, on the CPU, for inputs as `Preprocessing.inputs` gives them.

        With `member`, they are those of that member of an ensemble.
        """
        network = self.network if member is None else partial(self.network, member=member)
        predict = partial(self.architecture.predict, network)
        return self._compute_in_batches(predict, x, (self.preprocessing.outputs,))

    def codes(self, x: Rows) -> Tensor:
        """Return each row's codes, on the CPU, for inputs as `outputs` takes them."""
        return self._compute_in_batches(self.encode, x, (0,))

    def encode(self, x: Tensor) -> Tensor:
        """Return the codes of a batch as the network takes it."""
        if "encode" not in self.hooks:
            raise SamebitsError(
                f"this {self.architecture.name} has no codes. Train a single network whose file "
                "has `def encode(model, inputs)`, such as vae."
            )
        return self._call_hook("encode", x)

    def decode(self, codes: Tensor) -> Tensor:
        """Return the outputs for a batch of codes."""
        return self.architecture.prediction(self._call_hook("decode", codes), len(codes))

    def _call_hook(self, hook: str, x: Tensor) -> Tensor:
        with self.architecture.running(hook, x.device):
            returned = self.hooks[hook](self.network, x.clone())
        first = returned[0] if isinstance(returned, tuple | list) and returned else returned
        if not isinstance(first, Tensor) or first.shape[:1] != x.shape[:1] or not first.numel():
            found = (
                f"shape {tuple(first.shape)}" if isinstance(first, Tensor) else type(first).__name__
            )
            raise SamebitsError(
                f"`{hook}` in {self.architecture.code.shown} returned {found} for {len(x)} rows. "
                "Return a tensor with a row for each."
            )
        return first.reshape(len(x), -1).float()

    @torch.no_grad()
    def _compute_in_batches(
        self, compute: Callable[[Tensor], Tensor], x: Rows, shape: tuple[int, ...]
    ) -> Tensor:
        device, size = next(self.network.parameters()).device, self.architecture.prediction_batch
        batches = example_loader(Examples(x, None, self.preprocessing.pixels), size, device=device)
        was_training = self.network.training
        self.network.eval()
        try:
            found = [compute(batch).float().cpu() for batch, _ in batches]
        finally:
            self.network.train(was_training)
        return torch.cat(found) if found else torch.empty(0, *shape)


@torch.no_grad()
def _require_same_outputs(
    folder: Path, architecture: Architecture, network: nn.Module, expected: Signature
) -> None:
    found = Signature.of(architecture.predict(network, architecture.sample()))
    if not expected.is_close(found):
        raise SamebitsError(
            f"the model in {folder} no longer gives the outputs that it was saved with: its "
            f"weights, {architecture.code.shown} or a library that it uses has changed. "
            "Load it from the commit that trained it, or train it again."
        )
    is_same = expected.matches(found, architecture.settings["arithmetic"])
    if not is_same and not architecture.is_migrated:
        log.warning(
            "the model in %s gives nearly the outputs that it was saved with, but not the same "
            "bits: code that it uses has changed. `samebits verify` checks this machine.",
            folder,
        )
