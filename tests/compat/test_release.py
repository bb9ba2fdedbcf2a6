"""What users stored with a release, or wrote against it, gives what it gave. See record.py."""

import json
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

from samebits.base.yaml12 import read_yaml
from samebits.project.settings import Settings
from samebits.train.stage import train
from tests.compat.record import OWN_MODEL, RUNS
from tests.support.datasets import run_stages
from tests.support.model_files import Workshop
from tests.support.projects import run

HERE = Path(__file__).parent
WEIGHTS = "results/model/weights.npz"
EVERY_RUN = [(release, name) for release, runs in RUNS.items() for name in runs]


@pytest.fixture(scope="module")
def files_of(tmp_path_factory):
    @cache
    def unpacked(release):
        shutil.unpack_archive(HERE / f"{release}.zip", folder := tmp_path_factory.mktemp(release))
        return folder

    return unpacked


@pytest.fixture
def stored_run(files_of, release, name, tmp_path, monkeypatch):
    """The run's folder, its catalog folder, and its params.yaml."""
    stored = files_of(release) / "runs" / name
    params = read_yaml(stored / "params.yaml")
    (Workshop(tmp_path).root / "src/models/own.py").write_text(OWN_MODEL)
    monkeypatch.chdir(tmp_path)
    return stored, stored / "data/catalog" / params["dataset"], params


@pytest.mark.parametrize(("release", "name"), EVERY_RUN)
def test_a_catalog_folder_trains_to_the_same_weights(stored_run, tmp_path, release):
    stored, dataset, params = stored_run
    scores = run_stages(dataset, tmp_path, **params)["test"]
    assert (tmp_path / WEIGHTS).read_bytes() == (stored / WEIGHTS).read_bytes()
    released = json.loads((stored / "results/metrics.json").read_text())["test"]
    assert scores.items() >= released.items()
    if release != "583f6a2":  # whose other files had an older format
        for path in filter(Path.is_file, stored.glob("results/**/*")):
            assert (tmp_path / path.relative_to(stored)).read_bytes() == path.read_bytes(), path


@pytest.mark.parametrize(("release", "name"), [r for r in EVERY_RUN if r[1] != "ionosphere"])
def test_decoded_data_trains_to_the_same_weights(stored_run, tmp_path):
    stored, dataset, params = stored_run
    inputs = stored / "data/decoded", stored / "data/filtered", Settings.read(dataset, params)
    train(*inputs, tmp_path / "results", tmp_path / "checkpoints")
    assert (tmp_path / WEIGHTS).read_bytes() == (stored / WEIGHTS).read_bytes()


@pytest.mark.parametrize("release", RUNS)
@pytest.mark.extended
def test_a_program_sees_what_it_saw(files_of, release, project, tmp_path):
    files, program = files_of(release), HERE / f"program_{release}.py"
    run(project.root, sys.executable, program, files, tmp_path / "seen.json")
    seen, expected = (json.loads((f / "seen.json").read_text()) for f in (tmp_path, files))
    for part in expected:
        assert seen[part] == expected[part], part


@pytest.mark.extended
def test_a_releases_own_sources_stay_trusted_after_ours_change(files_of, project):
    for path in [project / "src/samebits/mlp/network.py", *project.root.glob("src/models/*.py")]:
        path.write_text(path.read_text() + "EDITED = True\n")
    runs = files_of("b688904") / "runs"
    code = "import samebits, sys\nfor run in sys.argv[1:]: samebits.load_model(run)"
    models = [runs / name / "results/model" for name in RUNS["b688904"] if name != "own"]
    env = {"PYTHONPATH": str(project / "src")}
    assert run(project.root, sys.executable, "-c", code, *models, env=env) == ""
    own = "predict", runs / "own/results/model", files_of("b688904") / "raw/homes.csv"
    assert "--trust-code" in project.samebits(*own, "-o", "out.csv", env=env, fails=True)
