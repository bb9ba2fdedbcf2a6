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
    read_versioned,
    tree_digest,
    write_text,
    write_versioned,
)
from samebits.data.arrays import read_array, write_array, write_npz
from samebits.data.model_inputs import Examples
from samebits.data.preprocessing import Preprocessing
from samebits.mlp.arithmetics import ARITHMETICS
from samebits.nn.architecture import Architecture, BuiltIn, built_in_code
from samebits.nn.batches import example_loader
from samebits.nn.hooks import Hooks
from samebits.nn.model_file import ModelFile
from samebits.nn.pretrained import copy_pinned, may_hold_code
from samebits.nn.signature import Signature
from samebits.nn.weights import rebuilt, stored_weights
from samebits.project.catalog import MLP_FILE, PRETRAINED, find_project, model_files

log = logging.getLogger(__name__)

FILES = {"weights.npz", "model.json", "model.py", "held_out.npy", "models", "pretrained"}

# The SHA-256 of each model source that a release shipped. These load with no `trust_code`.
RELEASED_SOURCES = {
    "b5a99861ea16f8cf2ea86bce6a8db48cca067e5c22d384a5f2fabbd12d8aba7d",  # 0.2: mlp
    "10d54bb1b574f659e9d7b34d4a7cda1999c66c8a927ec5ffa631e8b07173094d",  # 0.2: cnn
    "3f5947eb027fe65647672250a6991e3ad76718db9865783ae3e5db07ebacf1b8",  # 0.2: resmlp
    "120bebe18100833949770618460ef4ab38f3586616f368e69bdf2a2681ee5478",  # 0.2: resnet
    "9962d1f318cc67dfe48982ca3d46a7370b5fcccfd63375430b77d6668e009c95",  # 0.2: transformer
    "feb66e30f571c11dd79516eb5245c378d1ee692f2e81cf6cae00782e524e8b00",  # 0.3: finetune
    "ac5b8af6e758cd2b91237477c73d80375f4215135fa0621c4fb40a5cfd947290",  # 0.3: textcnn
    "e58a6dd5d330c39eee4e42dac49d689bde1710b7a10413337874acc48e2812f5",  # 0.3: vae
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
    hooks: Hooks = field(default_factory=dict)  # once loaded: metrics, encode and decode

    def save(self, folder: Path) -> None:
        architecture, code = self.architecture, self.architecture.code
        content = self.about | {
            **({"widths": architecture.widths} if isinstance(architecture, BuiltIn) else {}),
            "settings": architecture.settings,
            "architecture": {
                "inputs": architecture.inputs,
                "outputs": architecture.outputs,
                "parameters": sum(parameter.numel() for parameter in self.network.parameters()),
                "ramps": getattr(architecture, "ramps", 0),
                "source_sha256": code.sha256,
                **({"pretrained_sha256": tree_digest(code.pinned)} if code.pinned else {}),
                "signature": asdict(rebuilt(architecture, self.network)),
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
            # A release that knows nothing of these must not predict.
            is_new = "edition" in architecture.settings or code.helpers or code.pinned
            version = 3 if is_new else self.preprocessing.format_version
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
                if pinned := recorded.get("pretrained_sha256"):
                    code = replace(code, pinned=_pinned(folder, pinned, trust_code))
                shape = tuple(recorded["inputs"]), recorded["outputs"]
            else:
                log.warning("%s is from samebits 0.1, and is taken for its unedited MLP", folder)
                code, shape = _projects_mlp(), (tuple(about["widths"][:1]), about["widths"][-1])
            ramps = (recorded or {}).get("ramps", 0)
            architecture = Architecture.of(
                code, *shape, about["settings"], ramps, preprocessing.vocabulary
            )
            with (folder / "weights.npz").open("rb") as file, np.load(file) as stored:
                weights = {name: torch.from_numpy(values) for name, values in stored.items()}
            built = architecture.build_all()
            network = built.network.eval()
            network.load_state_dict(weights)
            signature = Signature(**recorded["signature"]) if recorded else None
            _check(folder, architecture, network, signature or _of_format_1(architecture, weights))
        except _DAMAGE as error:
            raise _damaged(folder, " ".join(str(error).split())[:200]) from None
        held_out = read_array(path) if (path := folder / "held_out.npy").exists() else None
        hooks = {k: hook for k, hook in built.hooks.items() if k in ("metrics", "encode", "decode")}
        if callable(method := getattr(type(network), "decode", None)):
            hooks.setdefault("decode", method)
        return cls(network, preprocessing, about, architecture, held_out, hooks)

    def outputs(self, x: np.ndarray, member: int | None = None) -> Tensor:
        """The outputs, on the CPU, for inputs as `Preprocessing.inputs` gives them.

        With `member`, they are those of that member of an ensemble.
        """
        whole = partial(self.architecture.predict, self.network)
        predict = whole if member is None else partial(self.network, member=member)
        return self._in_batches(predict, x, (self.preprocessing.outputs,))

    def codes(self, x: np.ndarray) -> Tensor:
        """Each row's codes, on the CPU, for inputs as `Preprocessing.inputs` gives them."""
        return self._in_batches(self.encode, x, (0,))

    def encode(self, x: Tensor) -> Tensor:
        """The codes of a batch as the network takes it."""
        if "encode" not in self.hooks:
            raise SamebitsError(
                f"the model {self.architecture.name} has no codes. Train one whose file has "
                "`def encode(model, inputs)`, such as vae."
            )
        return self._through("encode", x)

    def decode(self, codes: Tensor) -> Tensor:
        """The outputs for a batch of codes."""
        return self.architecture.prediction(self._through("decode", codes), len(codes))

    def _through(self, hook: str, x: Tensor) -> Tensor:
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
    def _in_batches(
        self, compute: Callable[[Tensor], Tensor], x: np.ndarray, shape: tuple[int, ...]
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
    stored = ModelFile.read(path, folder / "models")
    if stored.sha256 != sha256:
        raise _damaged(
            folder, "model.py, or one that it imports, is not the file that it was trained with"
        )
    for own in (built_in_code(), _projects_mlp(), *map(ModelFile.read, model_files())):
        if own.same_code(stored):
            return own
    if not trusted and sha256 not in RELEASED_SOURCES:
        raise SamebitsError(
            f"the model in {folder} was trained with code that is not this project's, or that has "
            f"been edited since. Read {path}. To run it, pass trust_code=True or --trust-code."
        )
    return stored


def _pinned(folder: Path, sha256: str, trusted: bool) -> Path:
    stored = (folder / "pretrained").absolute()
    if tree_digest(stored) != sha256:
        raise _damaged(folder, "pretrained/ is not what it was trained with")
    own = (project / PRETRAINED).glob("*/") if (project := find_project()) else []
    if not trusted and may_hold_code(stored) and sha256 not in map(tree_digest, own):
        raise SamebitsError(
            f"{stored} may hold code, and this project has not pinned those files. "
            "To use them, pass trust_code=True or --trust-code."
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
