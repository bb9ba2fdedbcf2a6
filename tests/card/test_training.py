"""The trainer on a card."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from samebits.data.streaming import LazyRows
from samebits.nn import batches
from samebits.pipeline.train import loop
from samebits.pipeline.train.checkpoint import Checkpoint
from samebits.pipeline.train.trainer import Trainer
from tests.support.datasets import CATALOG, run_stages
from tests.support.training import examples, trainer, weight_bytes

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize(("task", "shift"), [("images", 1), ("regress", 0)])
def test_gpu_and_cpu_give_the_same_weights(monkeypatch, task, shift, optimizer, resident):
    """With dropout, and epochs enough that the short last batch is replayed from a graph too."""
    monkeypatch.setattr(batches, "_fits_on", lambda *_: resident)
    cpu, gpu = (
        trainer(task, d, optimizer=optimizer, epochs=8, shift=shift) for d in ("cpu", "cuda")
    )
    assert loop.train(gpu) == loop.train(cpu)
    assert weight_bytes(gpu) == weight_bytes(cpu)


@pytest.mark.parametrize("resident", [True, False])
def test_rows_that_stay_on_disk_give_them_too(monkeypatch, resident):
    monkeypatch.setattr(batches, "_fits_on", lambda *_: resident)
    rows = np.arange(70)[::-1]
    stored = examples("images")
    lazy = replace(stored, x=LazyRows(stored.x[rows], rows, np.asarray))
    cpu = trainer("images")
    gpu = Trainer(
        cpu.architecture, cpu.recipe, lazy, examples("images", 20, 1), torch.device("cuda")
    )
    assert loop.train(gpu) == loop.train(cpu)


def test_a_cpu_checkpoint_resumes_on_the_gpu(tmp_path):
    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loop.train(trainer(), Checkpoint(tmp_path / "c.npz", 0), stop)
    cpu, gpu = trainer(), trainer(device="cuda")
    assert loop.train(gpu, Checkpoint(tmp_path / "c.npz")) == loop.train(cpu)


def test_the_pipelines_default_ensemble_and_its_predictions_are_the_cpus(tmp_path, caplog):
    caplog.set_level("INFO")
    for device in ("cpu", "auto"):
        run_stages(CATALOG / "ionosphere", tmp_path / device, train={"epochs": 2, "device": device})
    assert "its first steps give the CPU's bits" in caplog.text
    for name in ("model/weights.npz", "history.csv"):
        ours, theirs = (tmp_path / device / "results" / name for device in ("auto", "cpu"))
        assert ours.read_bytes() == theirs.read_bytes()
