"""A trained model on disk: weights.npz, model.json, and its source as model.py."""

import logging
import zipfile
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from samebits.base.errors import SamebitsError
from samebits.base.storage import atomic_folder, read_versioned, write_text, write_versioned
from samebits.data.arrays import read_array, write_array, write_npz
from samebits.data.model_inputs import Examples
from samebits.data.preprocessing import Preprocessing
from samebits.mlp.arithmetics import ARITHMETICS
from samebits.nn.architecture import Architecture, BuiltIn, built_in_code
from samebits.nn.batches import example_loader
from samebits.nn.model_file import ModelFile
from samebits.nn.signature import Signature
from samebits.nn.weights import rebuilt, stored_weights
from samebits.project.catalog import MLP_FILE, find_project, model_files

log = logging.getLogger(__name__)

FILES = {"weights.npz", "model.json", "model.py", "held_out.npy"}

# The SHA-256 of each model source that a release shipped. These load with no `trust_code`.
RELEASED_SOURCES = {
    "b5a99861ea16f8cf2ea86bce6a8db48cca067e5c22d384a5f2fabbd12d8aba7d",  # 0.2: mlp
    "10d54bb1b574f659e9d7b34d4a7cda1999c66c8a927ec5ffa631e8b07173094d",  # 0.2: cnn
    "3f5947eb027fe65647672250a6991e3ad76718db9865783ae3e5db07ebacf1b8",  # 0.2: resmlp
    "120bebe18100833949770618460ef4ab38f3586616f368e69bdf2a2681ee5478",  # 0.2: resnet
    "9962d1f318cc67dfe48982ca3d46a7370b5fcccfd63375430b77d6668e009c95",  # 0.2: transformer
}

_DAMAGE = (zipfile.BadZipFile, EOFError, ValueError, KeyError, TypeError, RuntimeError)


@dataclass(frozen=True)
class SavedModel:
    network: nn.Module
    preprocessing: Preprocessing
    about: dict[str, Any]  # the epochs that were kept; once loaded, all of model.json
    architecture: Architecture
    # If an ensemble trained on the val rows too: for each of them, the member that did not.
    held_out: np.ndarray | None = None

    def save(self, folder: Path) -> None:
        architecture = self.architecture
        content = self.about | {
            **({"widths": architecture.widths} if isinstance(architecture, BuiltIn) else {}),
            "settings": architecture.settings,
            "architecture": {
                "inputs": architecture.inputs,
                "outputs": architecture.outputs,
                "parameters": sum(parameter.numel() for parameter in self.network.parameters()),
                "ramps": getattr(architecture, "ramps", 0),
                "source_sha256": architecture.code.sha256,
                "signature": asdict(rebuilt(architecture, self.network)),
            },
            "preprocessing": self.preprocessing.to_json(),
        }
        with atomic_folder(folder) as written:
            write_npz(written / "weights.npz", stored_weights(architecture, self.network))
            if self.held_out is not None:
                write_array(written / "held_out.npy", self.held_out)
            write_text(written / "model.py", architecture.code.source)
            # A release that knows of no editions must not predict with one.
            version = 3 if "edition" in architecture.settings else 2
            write_versioned(written / "model.json", content, version)

    @classmethod
    def load(cls, folder: Path, trust_code: bool = False) -> "SavedModel":
        """The network is built by the code that it was trained with, or not at all."""
        about = read_versioned(folder / "model.json")
        try:
            preprocessing = Preprocessing.from_json(about.pop("preprocessing"))
            recorded = about.get("architecture")  # format 1 has none, and was always the MLP
            if recorded:
                code = _code_to_run(folder, recorded["source_sha256"], trust_code)
                shape = tuple(recorded["inputs"]), recorded["outputs"]
            else:
                log.warning("%s is from samebits 0.1, and is taken for its unedited MLP", folder)
                code, shape = _projects_mlp(), (tuple(about["widths"][:1]), about["widths"][-1])
            ramps = (recorded or {}).get("ramps", 0)
            architecture = Architecture.of(code, *shape, about["settings"], ramps)
            with (folder / "weights.npz").open("rb") as file, np.load(file) as stored:
                weights = {name: torch.from_numpy(values) for name, values in stored.items()}
            network = architecture.build().eval()
            network.load_state_dict(weights)
            signature = Signature(**recorded["signature"]) if recorded else None
            _check(folder, architecture, network, signature or _of_format_1(architecture, weights))
        except _DAMAGE as error:
            raise _damaged(folder, " ".join(str(error).split())[:200]) from None
        held_out = read_array(path) if (path := folder / "held_out.npy").exists() else None
        return cls(network, preprocessing, about, architecture, held_out)

    @torch.no_grad()
    def outputs(self, x: np.ndarray, member: int | None = None) -> Tensor:
        """The outputs, on the CPU, for inputs as `Preprocessing.inputs` gives them.

        With `member`, they are those of that member of an ensemble.
        """
        whole = partial(self.architecture.predict, self.network)
        predict = whole if member is None else partial(self.network, member=member)
        device, size = next(self.network.parameters()).device, self.architecture.prediction_batch
        examples = Examples(x, None, self.preprocessing.pixels)
        outputs = torch.empty(len(x), self.preprocessing.outputs)
        was_training = self.network.training
        self.network.eval()
        batches = example_loader(examples, size, device=device)
        for (batch, _), out in zip(batches, outputs.split(size), strict=False):
            out.copy_(predict(batch))
        self.network.train(was_training)
        return outputs


def _damaged(folder: Path, reason: str) -> SamebitsError:
    return SamebitsError(
        f"the model in {folder} is damaged, or does not fit its code ({reason}). "
        "Restore it with `dvc checkout`."
    )


def _projects_mlp() -> ModelFile:
    """The library's MLP, unless the current project has edited its own copy."""
    built_in, path = built_in_code(), (project := find_project()) and project / MLP_FILE
    own = ModelFile.read(path) if path and path.is_file() else built_in
    return built_in if own.same_code(built_in) else own


def _code_to_run(folder: Path, sha256: str, trusted: bool) -> ModelFile:
    path = folder / "model.py"
    if not path.is_file():
        raise _damaged(folder, "model.py is missing")
    stored = ModelFile(path, path.read_text("utf-8"))
    if stored.sha256 != sha256:
        raise _damaged(folder, "model.py is not the file that it was trained with")
    for own in (built_in_code(), _projects_mlp(), *map(ModelFile.read, model_files())):
        if own.same_code(stored):
            return own
    if not trusted and sha256 not in RELEASED_SOURCES:
        raise SamebitsError(
            f"the model in {folder} was trained with code that is not this project's, or that has "
            f"been edited since. Read {path}. To run it, pass trust_code=True or --trust-code."
        )
    return stored


def _of_format_1(architecture: Architecture, weights: dict[str, Tensor]) -> Signature:
    """Format 1 has no source. It is read as the ReLU network that the release shipped."""
    x, linear = architecture.sample(), ARITHMETICS[architecture.settings["arithmetic"]].linear
    for place in range(len(architecture.settings["hidden"]) + 1):
        weight, bias = (weights[f"layers.{place}.{part}"] for part in ("weight", "bias"))
        x = linear(x.relu() if place else x, weight, bias)
    return Signature.of(x)


@torch.no_grad()
def _check(
    folder: Path, architecture: Architecture, network: nn.Module, expected: Signature
) -> None:
    found = Signature.of(architecture.predict(network, architecture.sample()))
    if not expected.is_close(found):
        raise SamebitsError(
            f"the model in {folder} no longer gives the outputs that it was saved with: its "
            f"weights, {architecture.code.shown} or a library that it uses has changed. "
            "Load it from the commit that trained it, or train it again."
        )
    if not expected.matches(found, architecture.settings["arithmetic"]):
        log.warning(
            "the model in %s gives nearly the outputs that it was saved with, but not the same "
            "bits: code that it uses has changed. `samebits verify` checks this machine.",
            folder,
        )
