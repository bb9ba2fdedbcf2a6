"""The commands of docs/sharing.md, against a folder and against S3."""

import shutil

import pytest

from tests.support.datasets import small_copy
from tests.support.projects import follow, stages_run

pytestmark = pytest.mark.extended


@pytest.fixture
def origin(project, tmp_path):
    project.git("clone", "-q", "--bare", ".", tmp_path / "origin.git")
    project.git("remote", "add", "origin", tmp_path / "origin.git")
    project.git("fetch", "-q", "origin")
    project.git("branch", "-q", "--set-upstream-to", "origin/main")
    return type(project)(tmp_path / "origin.git")


@pytest.fixture
def bucket(monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    endpoint = f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
    boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket="results")
    yield {"BUCKET": "results", "ENDPOINT": endpoint}
    moto.stop()


def test_a_folder_remote_serves_a_commit_and_an_experiment(project, origin, tmp_path):
    # A dataset whose files only a mirror has, so that any fetch elsewhere would fail.
    small = small_copy("mnist", tmp_path / "small")
    shutil.copy(small / "source/source.yaml", project / "data/catalog/mnist/source")
    shutil.copytree(small / "source", tmp_path / "mirror/mnist")
    project.commit()
    follow("A folder", project, FOLDER=tmp_path / "remote")
    follow("Publish", project)
    store = {"SAMEBITS_CACHE": str(tmp_path / "store")}
    follow("No internet", project, store, MIRROR=tmp_path / "mirror")
    follow("Send an experiment", project)
    for folder in ("mirror", "store"):
        shutil.rmtree(tmp_path / folder)

    clone = origin.clone(tmp_path / "dépôt de Zoë", "-c", "core.autocrlf=true")
    assert stages_run(follow("A new machine", clone, store)) == []
    assert clone.git("status", "--porcelain") == ""
    assert stages_run(clone.dvc("exp", "run", "-S", "train.lr=0.01")) == ["train", "evaluate"]

    assert stages_run(follow("Take an experiment", clone, store)) == []
    assert clone.locked() == project.locked()
    assert stages_run(clone.dvc("exp", "run", "-S", "train.lr=0.02")) == ["train", "evaluate"]

    clone.git("checkout", "HEAD", "--", ".")
    follow("Free disk space", clone)
    clone.dvc("exp", "apply", "mnist-run")
    assert stages_run(clone.dvc("repro", env=store)) == []


@pytest.mark.slow
def test_an_s3_remote(project, origin, bucket, tmp_path):
    follow("S3", project, **bucket)
    follow("Publish", project)
    clone = origin.clone(tmp_path / "clone")
    assert stages_run(follow("A new machine", clone)) == []
    assert (clone / "results/metrics.json").read_bytes() == (
        project / "results/metrics.json"
    ).read_bytes()
    assert stages_run(clone.dvc("exp", "run", "-S", "train.lr=0.01")) == ["train", "evaluate"]
