import json
import sys

import numpy as np
import pytest
import torch

from samebits import SamebitsError
from samebits.nn import batches
from samebits.pipeline.train import loop, optimizers
from samebits.pipeline.train.checkpoint import Checkpoint
from samebits.verify import check
from tests.support.machines import ALL_AT_ONCE
from tests.support.projects import CHECKOUT, run
from tests.support.training import examples, trainer, weight_bytes

STOPS_EARLY = {"optimizer": "adamw", "lr": 0.1, "epochs": 40, "patience": 3, "schedule": "constant"}


def test_early_stopping_keeps_the_best_epoch():
    ours = trainer(**STOPS_EARLY)
    outcome = loop.train(ours)
    losses = [row["val_loss"] for row in outcome.history]
    assert len(losses) == outcome.kept_epoch + 3 < 40
    assert ours.validate()["val_loss"] == min(losses) == losses[outcome.kept_epoch - 1]


def test_without_validation_rows_every_epoch_runs():
    assert loop.train(trainer(val_rows=0, **STOPS_EARLY)).kept_epoch == 40


@pytest.mark.parametrize("arithmetic", ["exact", "native"])
def test_a_diverging_loss_stops_with_the_fix(arithmetic):
    with pytest.raises(SamebitsError, match=r"NaN.*Lower train\.lr"):
        loop.train(trainer("regress", lr=1e6, arithmetic=arithmetic))


@pytest.mark.parametrize("changes", [{"shift": 1}, STOPS_EARLY])
def test_a_run_stopped_after_every_epoch_ends_like_an_unbroken_one(tmp_path, changes):
    def stop(_):
        raise KeyboardInterrupt

    whole = trainer("images", **changes)
    expected = loop.train(whole)
    for _ in expected.history:
        with pytest.raises(KeyboardInterrupt):
            loop.train(trainer("images", **changes), Checkpoint(tmp_path / "c.npz", 0), stop)
    resumed = trainer("images", **changes)
    assert loop.train(resumed, Checkpoint(tmp_path / "c.npz", 0), stop) == expected
    assert weight_bytes(resumed) == weight_bytes(whole)


@pytest.mark.parametrize("damage", [lambda b: b[:900], lambda b: b[:500] + b"x" + b[501:]])
def test_a_damaged_checkpoint_is_set_aside(tmp_path, caplog, damage):
    path, first, second = tmp_path / "c.npz", trainer(), trainer()
    loop.train(first, Checkpoint(path, 0))
    path.write_bytes(damage(path.read_bytes()))
    loop.train(second, Checkpoint(path, 0))
    assert "set aside" in caplog.text
    assert path.with_suffix(".damaged").exists()
    assert weight_bytes(first) == weight_bytes(second)


TAMPERINGS = {
    "shape": lambda state: state | {"weights": state["weights"][:1]},
    "type": lambda state: state | {"velocity": state["velocity"].astype(float)},
    "missing": lambda state: {k: v for k, v in state.items() if k != "best.layers.0.bias"},
    "best": lambda state: state | {"best.layers.0.bias": state["best.layers.0.bias"][:1]},
    "extra": lambda state: state | {"other": state["weights"]},
}


@pytest.mark.parametrize("tampering", TAMPERINGS)
def test_a_checkpoint_with_other_tensors_is_set_aside(tmp_path, caplog, tampering):
    path, first, second = tmp_path / "c.npz", trainer(patience=9), trainer(patience=9)
    loop.train(first, Checkpoint(path, 0))
    with np.load(path) as stored:
        state = dict(stored)
    np.savez(path, **TAMPERINGS[tampering](state))
    loop.train(second, Checkpoint(path, 0))
    assert "set aside" in caplog.text
    assert weight_bytes(first) == weight_bytes(second)


def test_training_goes_on_where_no_checkpoint_can_be_saved(tmp_path, caplog):
    first, second = trainer(), trainer()
    (tmp_path / "folder").symlink_to(tmp_path / "gone")
    loop.train(first, Checkpoint(tmp_path / "folder/c.npz", 0))
    loop.train(second)
    assert caplog.text.count("no checkpoint was saved") == 1
    assert weight_bytes(first) == weight_bytes(second)


def test_decaying_state_reaches_zero_and_never_turns_denormal():
    ours = trainer(weight_decay=0, schedule="constant")
    with torch.no_grad():
        ours.model.layers[0].bias[0] = -1e4  # a dead unit: no gradient feeds its velocity
    ours.optimizer.tensors["velocity"].fill_(1e-20)
    for epoch in range(30):
        ours.epoch(epoch)
    assert (ours.optimizer.tensors["velocity"][:9] == 0).all()


@pytest.mark.parametrize("fits", [True, False])
def test_data_too_large_for_the_device_is_gathered_on_the_host(monkeypatch, fits):
    gathered_on, gather = set(), torch.index_select

    def watched(tensor, *arguments, **options):
        gathered_on.add(tensor.device.type)
        return gather(tensor, *arguments, **options)

    monkeypatch.setattr(batches, "_fits_on", lambda *_: fits)
    monkeypatch.setattr(torch, "index_select", watched)
    monkeypatch.setattr(torch.Tensor, "index_select", watched)
    found = list(batches.Loader([torch.zeros(10, 3)], 4, shuffle=True, device="meta"))
    assert [(x.device.type, len(x)) for (x,) in found] == [("meta", 4), ("meta", 4), ("meta", 2)]
    assert gathered_on == {"meta" if fits else "cpu"}


@pytest.mark.parametrize("arithmetic", ["exact", "native"])
def test_a_changed_forward_is_what_gets_trained(monkeypatch, arithmetic):
    def twice_through_the_middle(layers, x):
        first, middle, last = layers
        return last(middle(middle(first(x).relu()).relu()).relu())

    whole_batch = {"batch_size": 70, "epochs": 1, "weight_decay": 0, "lr": 1.0}
    ours, data = trainer(hidden=(8, 8), arithmetic=arithmetic, **whole_batch), examples("classify")
    monkeypatch.setattr(
        type(ours.model), "forward", lambda self, x: twice_through_the_middle(self.layers, x)
    )
    wide = torch.nn.ModuleList(torch.nn.Linear(*shape) for shape in [(9, 8), (8, 8), (8, 3)])
    wide.double().load_state_dict(ours.model.layers.state_dict())
    outputs = twice_through_the_middle(wide, torch.from_numpy(data.x).double())
    torch.nn.functional.cross_entropy(outputs, torch.from_numpy(data.y)).backward()
    loop.train(ours)
    for found, start in zip(ours.parameters, wide.parameters(), strict=True):
        assert torch.allclose(found.double(), start - start.grad, atol=1e-6)


@pytest.mark.extended
def test_verify_passes_on_an_imitated_machine_with_only_torch_numpy_llvmlite_and_tqdm():
    absent = ["pydantic", "yaml", "PIL", "pyarrow", "psutil", "scipy", "sklearn", "typer", "dvc"]
    absent += ["numba"]
    code = (
        f"import sys, runpy; sys.modules.update(dict.fromkeys({json.dumps(absent)}));"
        "import benchmarks.contenders; runpy.run_module('samebits.verify')"
    )
    assert "digests match" in run(CHECKOUT, sys.executable, "-c", code, env=ALL_AT_ONCE)


def test_verify_names_the_first_operation_that_differs(monkeypatch):
    monkeypatch.setattr(
        optimizers, "_sgd_", lambda lr, limit, gradient, w, *_: w.sub_(gradient * lr)
    )
    with pytest.raises(SamebitsError, match="first operation that differs is: SGD update"):
        check.verify()
