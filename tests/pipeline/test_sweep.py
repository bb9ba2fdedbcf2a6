import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from dvc.repo import Repo
from PIL import Image
from ruamel.yaml import YAML
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import samebits
from samebits.sweep.cluster import remote_config
from samebits.sweep.local import job_environments
from tests.support.datasets import CATALOG, run_stages
from tests.support.projects import folder_hash, kill, stages_run

pytestmark = pytest.mark.extended


@pytest.mark.parametrize("seeds", [2, pytest.param(5, marks=pytest.mark.slow)])
def test_an_interrupted_sweep_finishes_and_equals_single_runs(project, tmp_path, seeds):
    grid = [
        "sweep",
        "-S",
        "dataset=ionosphere,digits",
        "-S",
        f"train.seed=range(1,{seeds + 1})",
        "-j",
        "2",
    ]
    project.set({"train.batch_size": 50})  # an uncommitted edit: used, and left as it is
    params = (project / "params.yaml").read_bytes()
    process = project.start("samebits", *grid)
    while not project.experiments():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.2)
    assert "interrupted" in kill(process, signal.SIGINT)
    early = project.experiments()
    assert f"{len(early)} done already, {2 * seeds - len(early)} to run" in project.samebits(*grid)
    assert early.items() < project.experiments().items()
    assert "0 to run" in project.samebits(*grid)
    assert (project / "params.yaml").read_bytes() == params
    assert project.git("status", "--porcelain") == " M params.yaml\n"
    logs = "".join(path.read_text() for path in project.root.glob(".samebits/sweep/*.log"))
    assert stages_run(logs).count("decode") <= 1

    scores = {"digits": [], "ionosphere": []}
    for name, commit in project.experiments().items():
        used = YAML(typ="safe").load(project.git("show", f"{commit}:params.yaml"))
        alone = run_stages(CATALOG / used["dataset"], tmp_path, train=used["train"])
        assert (used["train"]["batch_size"], name.split("-")[0]) == (50, used["dataset"])
        assert project.locked(commit)["results/model"] == folder_hash(tmp_path / "results/model")
        scores[used["dataset"]].append(alone["test"]["accuracy"])
    project.dvc("exp", "apply", name)
    assert project.json("results/metrics.json") == alone
    table = project.samebits("compare", "--format", "csv", "--plot", "plot.png")
    rows = list(csv.DictReader(table.splitlines()))
    assert [(row["dataset"], int(row["runs"])) for row in rows] == [
        (name, seeds) for name in scores
    ]
    for row, found in zip(rows, scores.values(), strict=True):
        assert float(row["test_mean"]) == pytest.approx(np.mean(found))
        assert float(row["test_std"]) == pytest.approx(np.std(found, ddof=1))
    Image.open(project / "plot.png").load()


def test_a_run_is_the_experiment_that_dvc_would_make(project, tmp_path):
    """Each follows another in its job's folder, and none sees an edit made during the sweep."""
    project.git("clone", "-q", "--bare", ".", tmp_path / "origin.git")
    project.git("remote", "add", "origin", tmp_path / "origin.git")
    project.dvc("remote", "add", "-d", "storage", tmp_path / "remote")
    code = project / "src/samebits/pipeline/train/stage.py"
    before, pushing = code.read_text(), {"DVC_EXP_AUTO_PUSH": "1", "OMP_NUM_THREADS": "2"}
    process = project.start("samebits", "sweep", "-S", "split.seed=1,2", env=pushing)
    while not list(project.root.glob(".samebits/sweep/*.log")):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.05)
    code.write_text("raise SystemExit('the live code was imported')")
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0, printed
    code.write_text(before)
    assert type(project)(tmp_path / "origin.git").experiments() == project.experiments()

    swept = re.search(r"done (\S+) \(split.seed=2\)", printed)[1]
    shutil.rmtree(project / ".dvc/cache/runs")
    assert "train" in stages_run(project.dvc("exp", "run", "-S", "split.seed=2", "--name", "own"))
    ours, theirs = (project.experiments()[name] for name in (swept, "own"))
    assert project.git("show", "-s", "--format=%T %P", ours) == project.git(
        "show", "-s", "--format=%T %P", theirs
    )


@pytest.mark.slow
def test_a_stage_of_ones_own_gets_fresh_outputs_and_the_data_as_it_is(project):
    (project / "extra.csv").write_text("1\n")
    project.dvc("add", "extra.csv")
    own = {"cmd": "cat extra.csv >> log.txt", "deps": ["extra.csv", "results/metrics.json"]}
    stage = json.dumps(own | {"outs": [{"log.txt": {"persist": True, "cache": False}}]})
    pipeline = (project / "dvc.yaml").read_text()
    (project / "dvc.yaml").write_text(
        pipeline.replace("stages:\n", f"stages:\n  own: {stage}\n", 1)
    )
    project.commit()
    project.samebits("sweep", "-S", "train.epochs=2,1")
    (project / "extra.csv").write_text("22\n")
    assert "0 done already" in project.samebits("sweep", "-S", "train.epochs=2")
    logs = [project.git("show", f"{commit}:log.txt") for commit in project.experiments().values()]
    assert sorted(logs) == ["1\n", "1\n", "22\n"]
    assert project.git("status", "--porcelain") == ""


@pytest.mark.slow
def test_a_job_that_is_killed_costs_one_run(project):
    process = project.start(
        "samebits", "sweep", "-S", "train.epochs=1000000,1", "-S", "train.patience=0"
    )
    while not any(
        "training" in log.read_text() for log in project.root.glob(".samebits/sweep/*.log")
    ):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.1)
    for child in psutil.Process(process.pid).children(recursive=True):
        child.kill()
    assert "1 of 2 runs failed" in process.communicate(timeout=300)[0]
    assert len(project.experiments()) == 1


def test_workers_get_a_remotes_options_but_not_its_credentials(project):
    secret = {
        "access_key_id",
        "secret_access_key",
        "session_token",
        "sse_customer_key",
        "credentialpath",
    }
    public = {"acl": "private", "ssl_verify": "false", "sse_kms_key_id": "a, b #c"}
    options = {"url": "s3://bucket/x", **public, **dict.fromkeys(secret, "hidden")}
    with Repo(
        str(project.root), config={"core": {"remote": "lab"}, "remote": {"lab": options}}
    ) as repo:
        (project / ".dvc/config.local").write_text(text := "\n".join(remote_config(repo)))
    assert "hidden" not in text
    with Repo(str(project.root)) as repo:
        found = repo.config["remote"][repo.config["core"]["remote"]]
    assert found.items() >= (public | {"ssl_verify": False}).items()


def test_one_failure_does_not_stop_the_rest(project):
    printed = project.samebits("sweep", "-S", "train.lr=-1,0.01", fails=True)
    assert "train.lr is -1" in printed
    assert "1 of 2 runs failed" in printed
    assert len(project.experiments()) == 1


def test_mistakes_stop_a_sweep_before_it_starts(project, tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        cluster = ["-S", "train.seed=1", "--scheduler", f"127.0.0.1:{unanswered.getsockname()[1]}"]
        assert "dvc remote add" in project.samebits("sweep", *cluster, fails=True)
        project.dvc("remote", "add", "-d", "storage", tmp_path / "remote")
        assert "no Dask scheduler answers" in project.samebits("sweep", *cluster, fails=True)
    assert "Did you mean train.seed" in project.samebits("sweep", "-S", "train.sed=1", fails=True)
    assert "Did you mean yacht" in project.samebits(
        "sweep", "-S", "dataset=digits,yaht", fails=True
    )
    assert "cannot read" in project.samebits("sweep", "-S", "train.seed=range(", fails=True)
    assert "no experiments" in project.samebits("compare", fails=True)


def test_a_cluster_gives_the_local_digests_though_a_worker_is_killed(project, tmp_path):
    from distributed import Client

    def start(name, *arguments):
        (tmp_path / name).mkdir()
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments, *local, "--scheduler-file", tmp_path / "address"],
            cwd=tmp_path / name,
            env=os.environ | inherited | {"TMPDIR": str(tmp_path / name)},
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        stack.callback(process.wait)
        stack.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
        return process

    def is_training(worker):
        try:
            children = psutil.Process(worker.pid).children(recursive=True)
            return any("stages.train" in child.cmdline() for child in children)
        except psutil.Error:
            return False

    inherited = {"PYTHONPATH": str(tmp_path / "bare"), "GIT_DIR": str(tmp_path / "not-ours")}
    (tmp_path / "bare").mkdir()  # neither the scheduler nor a worker can import samebits
    (tmp_path / "bare/samebits.py").write_text("raise ModuleNotFoundError('samebits')")
    project.dvc("remote", "add", "-d", "gone", tmp_path / "gone")
    project.dvc("remote", "add", "--local", "shelf", tmp_path / "shelf")
    project.dvc("remote", "add", "--local", "-d", "Our lab", "remote://shelf/runs")
    model = project / "src/models/mlp.py"  # uncommitted, so only a snapshot has it
    model.write_text(model.read_text().replace("torch.relu(x)", "torch.abs(x)"))
    with ExitStack() as stack:
        start("scheduler", "distributed.cli.dask_scheduler", "--port", "0")
        workers = [
            start(name, "distributed.cli.dask_worker", "--nthreads", "1", "--no-nanny")
            for name in "ab"
        ]
        with Client(scheduler_file=tmp_path / "address", timeout=60) as client:
            client.wait_for_workers(2)
            address = client.scheduler.address
        sweep = project.start("samebits", "sweep", "-S", "train.seed=1,2", "--scheduler", address)
        while not (busy := list(filter(is_training, workers))):
            assert sweep.poll() is None, sweep.communicate()[0]
            time.sleep(0.1)
        os.killpg(busy[0].pid, signal.SIGKILL)
        printed = sweep.communicate(timeout=300)[0]
        assert sweep.returncode == 0, printed

    assert len(project.experiments()) == 2
    assert not (tmp_path / "not-ours").exists()
    assert (tmp_path / "shelf/runs").exists() and not (tmp_path / "gone").exists()
    for name, commit in project.experiments().items():
        project.dvc("exp", "apply", name)
        assert (project / "results/model/weights.npz").exists()
        project.dvc("repro", "--force", "--single-item", "train")
        assert project.locked() == project.locked(commit)


def test_cores_and_gpus_are_divided():
    shares = job_environments(3, 8, ["0", "1"])
    found = [(share["OMP_NUM_THREADS"], share["CUDA_VISIBLE_DEVICES"]) for share in shares]
    assert found == [("3", "0"), ("3", "1"), ("2", "0")]


@pytest.mark.slow
def test_cross_validation_gives_a_papers_row(project):
    project.set({"split.folds": 2, "train.bins": 0})
    project.samebits("sweep", "-S", "split.fold=0,1", "-S", "train.lr=1e-9,0.01", "--jobs", "2")
    flags = "--over", "split.fold", "--metric", "roc_auc", "--best", "--baselines"
    best, other = csv.DictReader(
        project.samebits("compare", "--format", "csv", *flags).splitlines()
    )
    assert (best["train.lr"], best["metric"], best["runs"]) == ("0.01", "roc_auc", "2")
    assert float(best["test_mean"]) > 0.8 and float(best["constant"]) == 0.5
    assert other["val_mean"] and not other["test_mean"]

    expected = []
    for fold in range(2):
        rows, test = (samebits.load("ionosphere", s, folds=2, fold=fold) for s in ("all", "test"))
        seen = ~np.isin(rows.rows, test.rows)
        forest = RandomForestClassifier(random_state=0).fit(rows.x[seen], rows.y[seen])
        expected.append(roc_auc_score(test.y, forest.predict_proba(test.x)[:, 1]))
    assert float(best["forest_mean"]) == pytest.approx(np.mean(expected))
    assert "Did you mean roc_auc" in project.samebits("compare", "--metric", "rocauc", fails=True)
