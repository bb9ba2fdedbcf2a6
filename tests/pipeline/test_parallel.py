"""Experiments that run at the same time, on one cache and one download store."""

import shutil

import pytest

from tests.support.datasets import run_stages, small_copy
from tests.support.projects import folder_hash

pytestmark = pytest.mark.extended

# Loaded into DVC. The first run to look in the run cache stalls until another is halfway through
# writing the same entry, if that ever happens. Without the cache lock, it breaks that other run.
WORST_TIMING = """
import builtins, os, time
from contextlib import suppress
from pathlib import Path

def slow_open(file, mode="r", *arguments, plain=open, **options):
    opened = plain(file, mode, *arguments, **options)
    if "/runs/" in str(file) and "w" in mode:
        time.sleep(0.2)
    return opened

def late_exists(path, plain=os.path.exists):
    if "/runs/" in str(path):
        with suppress(FileExistsError):
            Path(__file__).with_name("stalled").mkdir()
            deadline = time.monotonic() + 8
            while time.monotonic() < deadline and not any(Path(path).glob("*.tmp")):
                time.sleep(0.01)
    return plain(path)

builtins.open, os.path.exists = slow_open, late_exists
"""


@pytest.fixture
def small(project, server, tmp_path):
    """The project's dataset is now a small MNIST that only the server has."""
    dataset = small_copy("mnist", tmp_path / "small", server)
    shutil.copy(dataset / "source/source.yaml", project / "data/catalog/mnist/source")
    project.set({"dataset": "mnist", "train.hidden": [8]})
    project.commit()
    return dataset


def by_queue(project, env):
    project.dvc("exp", "run", "--queue", "-S", "train.seed=range(4)")
    return project.dvc("exp", "run", "--run-all", "--jobs", "4", env=env)


def by_sweep(project, env):
    return project.samebits("sweep", "-S", "train.seed=range(4)", "--jobs", "4", env=env)


@pytest.mark.parametrize("launch", [by_queue, by_sweep])
@pytest.mark.slow
def test_four_experiments_at_once_from_a_cold_store(project, small, server, tmp_path, launch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(WORST_TIMING)
    printed = launch(project, {"PYTHONPATH": str(tmp_path / "site")})
    assert len(project.experiments()) == 4, printed
    assert (tmp_path / "site/stalled").exists()
    assert len(server.requests) == 4  # one for each file

    for commit in project.experiments().values():
        project.git("checkout", "-q", commit)
        project.dvc("checkout")  # every output is whole in the cache
        seed = project.json("results/settings.json")["used"]["train"]["seed"]
        alone = run_stages(small, tmp_path, train={"epochs": 2, "hidden": [8], "seed": seed})
        assert folder_hash(project / "results/model") == folder_hash(tmp_path / "results/model")
        assert project.json("results/metrics.json") == alone
    assert len({project.locked(c)["results/model"] for c in project.experiments().values()}) == 4
