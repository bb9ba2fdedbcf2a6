"""`samebits pin`: build a model once with empty caches, and keep what arrives in them."""

import tempfile
from contextlib import chdir, suppress
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.base.storage import atomic
from samebits.base.yaml12 import read_yaml
from samebits.data.preprocessing import Preprocessing
from samebits.dvc_tools.git_and_dvc import dvc, git
from samebits.nn.architecture import Architecture
from samebits.nn.model_file import ModelFile
from samebits.nn.pretrained import caches_in, copy_pinned
from samebits.pipeline.train.settings import TrainSettings
from samebits.project.catalog import MODELS, PRETRAINED, dataset_folder, model_path
from samebits.project.settings import Settings

# Inputs, outputs and vocabulary, for a model that does not suit the data at hand.
_USUAL_SHAPES = [((3, 224, 224), 10, 0), ((3, 32, 32), 10, 0), ((32,), 2, 100), ((1, 16_000), 2, 0)]


def pin_weights(project: Path, name: str) -> str:
    path, folder = model_path(name), project / PRETRAINED / name
    if not path.is_relative_to(project):
        raise SamebitsError(f"there is no {MODELS / name}.py to pin. Name a model's file.")
    (project / ".samebits").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=project / ".samebits") as scratch, chdir(project):
        caches = Path(scratch, "caches")
        if folder.is_dir():  # other options may need what was pinned before
            copy_pinned(folder, caches)
        with caches_in(caches, offline=False):
            _build_model(project, ModelFile.read(path))
        if not any(map(Path.is_file, caches.rglob("*"))):
            return (
                f"{name} downloads nothing through timm, transformers, torchvision or torch.hub, "
                "so there is nothing to pin."
            )
        with atomic(folder) as partial:
            copy_pinned(caches, partial)
    dvc(project, "add", "--quiet", "--", str(folder))
    git(project, "add", "--", f"{folder}.dvc")
    sizes = [file.stat().st_size for file in folder.rglob("*") if file.is_file()]
    return (
        f"Pinned {sum(sizes) / 1e6:,.1f} MB in {PRETRAINED / name}. "
        f"Commit {PRETRAINED / name}.dvc, and share the files with `dvc push`."
    )


def _build_model(project: Path, code: ModelFile) -> None:
    """Build the model, with the options in params.yaml if they are this model's."""
    params = read_yaml(project / "params.yaml")
    settings = Settings.read(dataset_folder(str(params.get("dataset"))), params)
    if TrainSettings.of(settings).model != code.path.stem:
        settings = Settings(settings.defaults, {"train": {"model": code.path.stem}})
    overrides = {"arithmetic": "native", "members": 1, "bins": 0}
    used = TrainSettings.of(settings).model_dump() | overrides
    shapes, errors = list(_USUAL_SHAPES), []
    with suppress(SamebitsError):
        fitted = Preprocessing.read(project / "data/filtered")
        shapes.insert(0, (tuple(fitted.shape), fitted.outputs, fitted.vocabulary))
    for inputs, outputs, vocabulary in shapes:
        architecture = Architecture(code, inputs, outputs, used, vocabulary=vocabulary)
        try:
            network = architecture.build()
        except SamebitsError as error:
            if isinstance(error.__cause__, OSError | ImportError):  # no shape would help
                raise
            errors.append(error)
            continue
        with suppress(SamebitsError):  # it may download on first use
            architecture.predict(network.eval(), architecture.sample())
        return
    raise errors[0]
