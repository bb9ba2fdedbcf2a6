"""What only a card can show. With no conftest, so that scripts/check-gpu runs on a bare host."""

import warnings

import pytest
import torch

from samebits.nn import batches
from samebits.train import loop
from samebits.train.checkpoint import Checkpoint
from tests.mode import on_a_card
from tests.support.training import trainer, weight_bytes

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize(("task", "shift"), [("images", 1), ("regress", 0)])
def test_gpu_and_cpu_give_the_same_weights(monkeypatch, task, shift, optimizer, resident):
    """With dropout, and epochs enough that the short last batch is replayed from a graph too."""
    monkeypatch.setattr(batches, "_fits", lambda *_: resident)
    cpu, gpu = (
        trainer(task, d, optimizer=optimizer, epochs=8, shift=shift) for d in ("cpu", "cuda")
    )
    assert loop.train(gpu) == loop.train(cpu)
    assert weight_bytes(gpu) == weight_bytes(cpu)


def test_a_cpu_checkpoint_resumes_on_the_gpu(tmp_path):
    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loop.train(trainer(), Checkpoint(tmp_path / "c.npz", 0), stop)
    cpu, gpu = trainer(), trainer(device="cuda")
    assert loop.train(gpu, Checkpoint(tmp_path / "c.npz")) == loop.train(cpu)


def test_steps_are_replayed_and_only_an_epochs_end_waits_for_the_gpu():
    gpu = trainer("images", "cuda", epochs=8)
    for epoch in range(5):
        gpu.epoch(epoch)
    before = gpu.replay.replayed
    with warnings.catch_warnings(record=True, action="always") as waits:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            gpu.epoch(5)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert gpu.replay.replayed == before + 5
    assert sum("synchronizing CUDA operation" in str(wait.message) for wait in waits) == 1


def test_the_mode_gives_the_cpus_bits_and_does_not_wait():
    assert list(on_a_card.faults("cuda")) == []
    on_a_card.step_without_waiting("cuda")
