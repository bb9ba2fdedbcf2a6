"""Find the project a user is in, and the datasets and models that they can name."""

from pathlib import Path

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import setting
from samebits.base.storage import tree_digest

PACKAGE = Path(__file__).parents[1]
CATALOG = Path("data/catalog")
MODELS = Path("src/models")
PRETRAINED = Path("data/pretrained")
MLP = "mlp"  # the default model


def library_digest(*packages: str) -> list[str]:
    """Return digests of `packages` and of those that every stage builds on, to key a cache."""
    shared = "data", "project", "base"
    return [tree_digest((PACKAGE / name).resolve(strict=True)) for name in (*packages, *shared)]


def template() -> Path:
    """Return the folder of the project files: the copy in a wheel, or else the checkout."""
    packed = PACKAGE / "_project"
    return packed if packed.is_dir() else PACKAGE.parents[1]


def find_project(start: Path | None = None) -> Path | None:
    here = (start or Path.cwd()).resolve()
    for folder in (here, *here.parents):
        if (folder / "dvc.yaml").is_file() and (folder / CATALOG).is_dir():
            return folder
    return None


def require_project(start: Path | None = None) -> Path:
    if project := find_project(start):
        return project
    raise SamebitsError(
        f"{start or Path.cwd()} is not in a samebits project. "
        "Go to one, or make one with `samebits init DIR`."
    )


def datasets() -> dict[str, Path]:
    """Return catalog folders by name: the project's, over those that ship with samebits."""
    roots = [root / CATALOG for root in (template(), find_project()) if root]
    found = {
        path.parent.name: path.parent for root in roots for path in root.glob("*/defaults.yaml")
    }
    return dict(sorted(found.items()))


def dataset_folder(name: str | Path) -> Path:
    """Return the catalog folder of a name, or a path that is one."""
    known = datasets()
    if str(name) in known:
        return known[str(name)]
    if (Path(name) / "defaults.yaml").is_file():
        return Path(name).resolve()
    raise SamebitsError(f"there is no dataset {str(name)!r}. {choices(known, name)}")


def model_files() -> list[Path]:
    """Return the files that ship with samebits, and then the current project's."""
    roots = [root / MODELS for root in (template(), find_project()) if root]
    return [path for root in roots for path in sorted(root.glob("[!._]*.py")) if path.is_file()]


def model_path(name: str) -> Path:
    """Return the file that `train.model` names."""
    known = {path.stem: path for path in model_files()}
    if name not in known:
        raise SamebitsError(
            f"{setting('train.model')} is {name!r}, but there is no {MODELS / name}.py. "
            f"{choices(known, name)}"
        )
    return known[name]
