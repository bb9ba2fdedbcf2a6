"""Decide whether the code in a saved model may run, and whether it is the code that was saved."""

import logging
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.base.storage import tree_digest
from samebits.nn.model_file import ModelFile
from samebits.nn.pretrained import may_hold_code
from samebits.nn.syntax import syntax_digest
from samebits.project.catalog import MLP, PRETRAINED, find_project, model_files, model_path

log = logging.getLogger(__name__)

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

# The `syntax_digest` of src/models/mlp.py.
_MLP_SYNTAX = "e467099898de7902be57ec4511d01b4edd95c490e79cfa05f7482e2b020556f7"


def damaged_model_error(folder: Path, reason: str) -> SamebitsError:
    return SamebitsError(
        f"the model in {folder} is damaged, or does not fit its code ({reason}). "
        "Restore it with `dvc checkout`."
    )


def trusted_code_of_format_1(folder: Path, trusted: bool) -> ModelFile:
    """Release 0.1 saved no source, though a project could edit its MLP. The user may supply it."""
    if (path := folder / "model.py").is_file():
        return trusted_code(folder, ModelFile.read(path).sha256, trusted)
    if syntax_digest(ModelFile.read(model_path(MLP)).source) != _MLP_SYNTAX:
        raise SamebitsError(
            f"{folder} is from samebits 0.1, which saved no source, and this project's MLP has "
            "been edited. Copy src/samebits/train/model.py from the commit that trained it to "
            f"{path}."
        )
    log.warning("%s is from samebits 0.1, and is taken for its unedited MLP", folder)
    return ModelFile(path, "from samebits.train.model import MLP\n")


def trusted_code(folder: Path, sha256: str, trusted: bool) -> ModelFile:
    """Return the project's file with the same code, or else the stored one if it may run."""
    path = folder / "model.py"
    if not path.is_file():
        raise damaged_model_error(folder, "model.py is missing")
    stored = ModelFile.read(path, folder / "models")
    if stored.sha256 != sha256:
        raise damaged_model_error(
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


def trusted_downloads(folder: Path, sha256: str, trusted: bool) -> Path:
    """Return the model's folder of downloads, if it is intact and may be used."""
    stored = (folder / "pretrained").absolute()
    if tree_digest(stored) != sha256:
        raise damaged_model_error(folder, "pretrained/ is not what it was trained with")
    own = (project / PRETRAINED).glob("*/") if (project := find_project()) else []
    if not trusted and may_hold_code(stored) and sha256 not in map(tree_digest, own):
        raise SamebitsError(
            f"{stored} may hold code, and this project has not pinned those files. "
            "To use them, pass trust_code=True or --trust-code."
        )
    return stored
