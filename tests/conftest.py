import os
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from samebits.dvc_tools.git_and_dvc import REPOSITORY_VARIABLES
from tests.support.projects import Project
from tests.support.server import Server

MIRROR = os.environ.get("SAMEBITS_MIRROR") and Path(os.environ["SAMEBITS_MIRROR"]).resolve()

settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers fill the cores already
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # for the tests that ask for more threads


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the long forms")


def has_card():
    import torch

    return torch.cuda.is_available()


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "slow" in item.keywords and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="a long form; pass --slow"))
    if not has_card():  # tests/card/test_imitated.py then runs them
        items[:] = [item for item in items if not item.get_closest_marker("cuda")]
    # The long tests go first, so that no worker is left with one at the end.
    items.sort(key=lambda item: item.path.parent.name != "pipeline")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory, pytestconfig):
    """No network, mirror, download store or configuration of the user's."""
    home = tmp_path_factory.mktemp("home")
    if hasattr(pytestconfig, "cache"):  # machine code goes by content, so every run may share it
        (home / "cache").mkdir()
        (home / "cache/kernels").symlink_to(pytestconfig.cache.mkdir("kernels"))
    (home / "gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    with pytest.MonkeyPatch.context() as patch:
        theirs = "SAMEBITS_", "DVC_", "AWS_", *REPOSITORY_VARIABLES
        for name in [name for name in os.environ if name.startswith(theirs)]:
            patch.delenv(name)
        patch.setenv("SAMEBITS_OFFLINE", "1")
        patch.setenv("SAMEBITS_CACHE", str(home / "cache"))
        for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME"):  # where openml makes its folders
            patch.setenv(name, str(home / "xdg"))
        patch.setenv("GIT_CONFIG_GLOBAL", str(home / "gitconfig"))
        patch.setenv("DVC_GLOBAL_CONFIG_DIR", str(home / "dvc"))
        patch.setenv("DVC_SITE_CACHE_DIR", str(home / "dvc-site"))
        patch.setenv("DVC_NO_ANALYTICS", "1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A server on loopback, which also stands in for OpenML, and an empty download store."""
    with Server() as running:
        monkeypatch.delenv("SAMEBITS_OFFLINE")
        monkeypatch.setenv("SAMEBITS_CACHE", str(tmp_path / "store"))
        monkeypatch.setenv("SAMEBITS_OPENML_URL", running.url)
        yield running


@pytest.fixture
def mirror(monkeypatch, tmp_path_factory):
    """The real files go to a store of their own, since other tests count on their absence."""
    if not MIRROR:
        pytest.skip("SAMEBITS_MIRROR is not set")
    store = tmp_path_factory.getbasetemp() / "real-store"
    if not store.exists():
        store.mkdir()
        (kernels := Path(os.environ["SAMEBITS_CACHE"], "kernels")).mkdir(
            exist_ok=True, parents=True
        )
        (store / "kernels").symlink_to(kernels)
    monkeypatch.setenv("SAMEBITS_CACHE", str(store))
    monkeypatch.setenv("SAMEBITS_MIRROR", str(MIRROR))
    return MIRROR


@pytest.fixture(scope="session")
def quick_template(tmp_path_factory, isolated):
    """Made once, and shared by the workers."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    with FileLock(shared / "quick.lock"):
        if not (shared / "quick").exists():
            project = Project.from_checkout(tmp_path_factory.mktemp("quick") / "project")
            project.set({"dataset": "ionosphere", "train.epochs": 2})
            project.dvc("repro")
            project.commit()
            project.root.rename(shared / "quick")
    return Project(shared / "quick")


@pytest.fixture
def project(quick_template, tmp_path):
    """A project that has run and committed two epochs on ionosphere."""
    return quick_template.copy(tmp_path / "project")
