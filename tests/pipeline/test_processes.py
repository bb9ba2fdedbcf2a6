"""One model on several processes, through real DVC."""

import os
import signal
import time

import psutil
import pytest

from tests.support.machines import ALL_AT_ONCE
from tests.support.projects import kill
from tests.support.torchrun import LOOPBACK, free_port

pytestmark = pytest.mark.extended

BLOCKS = """
from torch import nn

def body(inputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(0.2))
"""
# With HOLD set, it waits in the fourth epoch, by when it has a checkpoint.
MODEL = """
import os, pathlib, time, torch
from models.blocks import body

def build(inputs, outputs): return torch.nn.Sequential(body(inputs[0]), torch.nn.Linear(8, outputs))
def optimizer(model): return torch.optim.RMSprop(model.parameters(), momentum=0.5)
def augment(inputs): return inputs + 0.1 * torch.randn_like(inputs)
def metrics(outputs, targets): return {"margin": outputs.diff().abs().mean()}
def encode(model, inputs): return model[0](inputs)

def schedule(step, steps):
    if "HOLD" in os.environ and step in (9, 24):
        pathlib.Path(f"{os.environ['HOLD']}-{step}").touch()
        time.sleep(1 if step == 9 else 600)
    return 1 - step / steps
"""


@pytest.fixture
def sharded(project):
    (project / "src/models/blocks.py").write_text(BLOCKS)
    (project / "src/models/own.py").write_text(MODEL)
    project.set({"train.model": "own", "train.epochs": 5, "train.shards": 3, "train.snapshots": 5})
    project.dvc("repro")
    return project


def test_a_run_killed_on_three_processes_resumes_on_two(sharded, tmp_path):
    alone, again = sharded.locked(), ("repro", "--force", "--downstream", "train")
    job = sharded.start("dvc", *again, env={"SAMEBITS_PROCESSES": "3", "HOLD": f"{tmp_path}/at"})
    while not (tmp_path / "at-24").exists():
        assert job.poll() is None, job.stdout.read()
        time.sleep(0.1)
    family = psutil.Process(job.pid).children(recursive=True)
    os.kill(next(p.pid for p in family if p.environ().get("RANK") == "1"), signal.SIGKILL)
    printed = job.communicate(timeout=60)[0]
    assert printed.count("error: ") == printed.count("error: process 1 was killed by signal 9") == 1
    assert "Traceback" not in printed
    assert not [process for process in family if process.is_running()]

    printed = sharded.dvc(*again, env={"SAMEBITS_PROCESSES": "2"})
    assert printed.count("resuming after epoch") == 1
    assert sharded.locked() == alone


def test_two_hosts_give_one_processs_outputs(sharded, tmp_path):
    alone, hosts = sharded.locked(), [sharded, sharded.copy(tmp_path / "second")]
    meeting = {"PET_NNODES": "2", "PET_MASTER_ADDR": "127.0.0.1", "PET_LOCAL_ADDR": "127.0.0.1"}
    meeting |= LOOPBACK | {"PET_MASTER_PORT": str(free_port())}
    own = {"PET_NODE_RANK": "0"}, {"PET_NODE_RANK": "1", "SAMEBITS_PROCESSES": "2"} | ALL_AT_ONCE
    jobs = [
        host.start("dvc", "repro", "--force", "--single-item", "train", env=meeting | variables)
        for host, variables in zip(hosts, own, strict=True)
    ]
    try:
        for job, host in zip(jobs, hosts, strict=True):
            printed = job.communicate(timeout=300)[0]
            assert (job.returncode, host.locked()) == (0, alone), printed
    finally:
        for job in jobs:
            if job.poll() is None:
                kill(job, signal.SIGKILL)


def test_state_that_processes_cannot_share_is_one_error(project):
    counting = "seen = []\ndef augment(x): seen.append(1); return x * len(seen)\n"
    (project / "src/models/blocks.py").write_text(BLOCKS)
    (project / "src/models/own.py").write_text(MODEL + counting)
    project.set({"train.model": "own", "train.shards": 2})
    printed = project.dvc("repro", env={"SAMEBITS_PROCESSES": "2"}, fails=True)
    assert printed.count("would depend on the number of processes") == 1
