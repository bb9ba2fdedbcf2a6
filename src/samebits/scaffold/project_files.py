"""The files of a new project, and the record of the release that they came from."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from samebits import __version__
from samebits.base.storage import FORMAT_VERSION, is_clutter
from samebits.project.catalog import PACKAGE, template

RECORD = "samebits.lock"
# Both wheels carry these: see `force-include` in pyproject.toml.
COPIED = (
    *(".dvc/config", ".dvc/.gitignore", ".dvcignore", ".gitattributes", ".gitignore", "Makefile"),
    *("data/catalog", "dvc.lock", "dvc.yaml", "params.yaml", "pyproject.toml"),
    *("data/pretrained/.gitignore", "requirements.lock", "src/models", "stages"),
)
_LIBRARY, _MANUAL = "src/samebits", "docs/samebits"


def build_project_files(name: str) -> dict[str, bytes]:
    """Return the content of each file of a new project, by path."""
    files = {}
    origins = {part: template() / part for part in COPIED} | {_LIBRARY: PACKAGE}
    for part, origin in origins.items():
        for path in filter(Path.is_file, [origin, *origin.rglob("*")]):
            inner = path.relative_to(origin).parts
            # Data that a user added to a clone lies in that clone's DVC cache, so it stays there.
            is_own_data = inner and any((origin / inner[0]).glob("source/*.dvc"))
            if not (is_own_data or "_project" in inner or any(map(is_clutter, inner))):
                files[Path(part, *inner).as_posix()] = path.read_bytes()
    inherited = template() / RECORD  # if this library is a project's own copy
    manual = template() / (_MANUAL if inherited.exists() else "docs")
    for page in (*manual.glob("[!.]*.md"), *manual.glob("pictures/*.svg")):
        files[f"{_MANUAL}/{page.relative_to(manual).as_posix()}"] = page.read_bytes()
    name = re.sub("[^A-Za-z0-9_.]+", "-", name).strip("-_.") or "study"
    if name == "samebits" or f"\n{name}==".lower() in files["requirements.lock"].decode().lower():
        name += "-project"  # or pip would take it for that package
    readme = Path(__file__).with_name("project_readme.md").read_text("utf-8")
    files["README.md"] = readme.format(name=name).encode()
    files[".ignore"] = b"# For ripgrep and editors' searches. Git still tracks these.\n"
    for folder in (_LIBRARY, _MANUAL):
        files[".ignore"] += f"/{folder}/\n".encode()
        generated = f"/{folder}/** linguist-generated gitlab-generated\n".encode()
        if generated not in files[".gitattributes"]:  # a project's own template has it already
            files[".gitattributes"] += generated
    files["pyproject.toml"] = _build_pyproject(name, files["pyproject.toml"].decode()).encode()
    # A project's own copy of the library may have been edited, and its record still tells how.
    files[RECORD] = inherited.read_bytes() if inherited.exists() else build_record(files)
    return files


def build_record(files: Mapping[str, bytes]) -> bytes:
    ids = {path: blob_id(content) for path, content in sorted(files.items())}
    content = {"format_version": FORMAT_VERSION, "release": __version__, "files": ids}
    return (json.dumps(content, indent=1) + "\n").encode()


def blob_id(content: bytes) -> str:
    """Return the start of git's id for a text file, by which a project's history gives it back."""
    content = content.replace(b"\r\n", b"\n")
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()[:16]


def _build_pyproject(name: str, library: str) -> str:
    given = tomlkit.parse(library).unwrap()["project"]
    extras = given["optional-dependencies"]
    project = {
        "name": name,
        "version": "0.1.0",
        "requires-python": given["requires-python"],
        "dependencies": tomlkit.item(given["dependencies"]).multiline(True),
        "optional-dependencies": {k: v for k, v in extras.items() if k not in ("dev", "peers")},
        "scripts": given["scripts"],
    }
    backend = {"requires": ["hatchling>=1.27"], "build-backend": "hatchling.build"}
    hatch = {"build": {"targets": {"wheel": {"packages": ["src/samebits"]}}}}
    return tomlkit.dumps({"build-system": backend, "project": project, "tool": {"hatch": hatch}})
