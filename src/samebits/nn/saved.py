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
from samebits.nn.model_file import ModelFile
from samebits.nn.pretrained import copy_pinned, may_hold_code
from samebits.nn.signature import Signature
from samebits.nn.syntax import syntax_digest
from samebits.nn.weights import check_round_trip, stored_weights
from samebits.project.catalog import MLP, PRETRAINED, find_project, model_files, model_path

log = logging.getLogger(__name__)

FILES = {"weights.npz", "model.json", "model.py", "held_out.npy", "models", "pretrained"}

# The SHA-256 of each model source that a release shipped. These load with no `trust_code`.
RELEASED_SOURCES = {
    "b5a99861ea16f8cf2ea86bce6a8db48cca067e5c22d384a5f2fabbd12d8aba7d",  # 0.2 and 0.3: mlp
    "10d54bb1b574f659e9d7b34d4a7cda1999c66c8a927ec5ffa631e8b07173094d",  # 0.2: cnn
    "3f5947eb027fe65647672250a6991e3ad76718db9865783ae3e5db07ebacf1b8",  # 0.2: resmlp
    "120bebe18100833949770618460ef4ab38f3586616f368e69bdf2a2681ee5478",  # 0.2: resnet
    "9962d1f318cc67dfe48982ca3d46a7370b5fcccfd63375430b77d6668e009c95",  # 0.2: transformer
    "feb66e30f571c11dd79516eb5245c378d1ee692f2e81cf6cae00782e524e8b00",  # 0.3: finetune
    "ac5b8af6e758cd2b91237477c73d80375f4215135fa0621c4fb40a5cfd947290",  # 0.3: textcnn
    "e58a6dd5d330c39eee4e42dac49d689bde1710b7a10413337874acc48e2812f5",  # 0.3: vae
    "6511ff0577c4e700e27e3a17bd8436c74368292d87ad715bce73f821bb4114ac",  # 0.4: mlp
    "23339a9a3edb9100e1d8b284b36a0a75a1061f44fd63ab5d455a89384a04a425",  # 0.4: vae
    "214fb60689930557582ce2c5697115193a7de9b408190c93c573844b9994df35",  # 0.4: finetune
}

_MLP_SYNTAX = (
    "e467099898de7902be57ec4511d01b4edd95c490e79cfa05f7482e2b020556f7"  # of src/models/mlp.py
)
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
        """The network is built by the code that it was trained with, or not at all."""
        about = read_json(folder / "model.json")
        check_version(folder / "model.json", version := about.pop("format_version", None))
        try:
            preprocessing = Preprocessing.from_json(about.pop("preprocessing"))
            recorded = about.get("architecture")  # format 1 has none, and was always the MLP
            if recorded:
                code = _code_to_run(folder, recorded["source_sha256"], trust_code)
                if pinned := recorded.get("pretrained_sha256"):
                    code = replace(code, pinned=_pinned(folder, pinned, trust_code))
                shape = tuple(recorded["inputs"]), recorded["outputs"]
            else:
                shape = tuple(about["widths"][:1]), about["widths"][-1]
                code = _code_of_format_1(folder, trust_code)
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
                _check(folder, architecture, network, Signature(**recorded["signature"]))
        except _DAMAGE as error:
            raise _damaged(folder, " ".join(str(error).split())[:200]) from None
        held_out = read_array(path) if (path := folder / "held_out.npy").exists() else None
        hooks = {k: hook for k, hook in built.hooks.items() if k in ("metrics", "encode", "decode")}
        if callable(method := getattr(type(network), "decode", None)):
            hooks.setdefault("decode", method)
        return cls(network, preprocessing, about, architecture, held_out, hooks)

    def outputs(self, x: Rows, member: int | None = None) -> Tensor:
        """The outputs, on the CPU, for inputs as `Preprocessing.inputs` gives them.

        With `member`, they are those of that member of an ensemble.
        """
        network = self.network if member is None else partial(self.network, member=member)
        predict = partial(self.architecture.predict, network)
        return self._in_batches(predict, x, (self.preprocessing.outputs,))

    def codes(self, x: Rows) -> Tensor:
        """Each row's codes, on the CPU, for inputs as `Preprocessing.inputs` gives them."""
        return self._in_batches(self.encode, x, (0,))

    def encode(self, x: Tensor) -> Tensor:
        """The codes of a batch as the network takes it."""
        if "encode" not in self.hooks:
            raise SamebitsError(
                f"this {self.architecture.name} has no codes. Train a single network whose file "
                "has `def encode(model, inputs)`, such as vae."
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


def _damaged(folder: Path, reason: str) -> SamebitsError:
    return SamebitsError(
        f"the model in {folder} is damaged, or does not fit its code ({reason}). "
        "Restore it with `dvc checkout`."
    )


def _code_of_format_1(folder: Path, trusted: bool) -> ModelFile:
    """Release 0.1 saved no source, though a project could edit its MLP. The user may supply it."""
    if (path := folder / "model.py").is_file():
        return _code_to_run(folder, ModelFile.read(path).sha256, trusted)
    if not _is_released(ModelFile.read(model_path(MLP))):
        raise SamebitsError(
            f"{folder} is from samebits 0.1, which saved no source, and this project's MLP has "
            "been edited. Copy src/samebits/train/model.py from the commit that trained it to "
            f"{path}."
        )
    log.warning("%s is from samebits 0.1, and is taken for its unedited MLP", folder)
    return ModelFile(path, "from samebits.train.model import MLP\n")


def _is_released(mlp: ModelFile) -> bool:
    return syntax_digest(mlp.source) == _MLP_SYNTAX


def _code_to_run(folder: Path, sha256: str, trusted: bool) -> ModelFile:
    path = folder / "model.py"
    if not path.is_file():
        raise _damaged(folder, "model.py is missing")
    stored = ModelFile.read(path, folder / "models")
    if stored.sha256 != sha256:
        raise _damaged(
            folder, "model.py, or one that it imports, is not the file that it was trained with"
        )
    for own in map(ModelFile.read, model_files()):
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
    is_same = expected.matches(found, architecture.settings["arithmetic"])
    if not is_same and not architecture.is_migrated:
        log.warning(
            "the model in %s gives nearly the outputs that it was saved with, but not the same "
            "bits: code that it uses has changed. `samebits verify` checks this machine.",
            folder,
        )
