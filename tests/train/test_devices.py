"""What the train stage and `verify` decide about a GPU, with one that misbehaves on purpose."""

import logging

import pytest
import torch

from samebits import SamebitsError
from samebits.pipeline.train.stage import train
from samebits.project.settings import Settings
from samebits.verify import check
from tests.support.card import NAME, Card
from tests.support.datasets import CATALOG, run_stages

QUICK = {"epochs": 5, "hidden": [8], "batch_size": 64, "members": 1, "bins": 0}
NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nMore text."
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update."
FAULTS = [
    ("start_error", NO_KERNELS, "no kernel image is available for execution on the device. Update"),
    ("start_error", OLD_DRIVER, "too old (found version 12020). Update"),
    ("step_error", "CUBLAS_STATUS_NOT_SUPPORTED", f"failed on the {NAME}: CUBLAS"),
    ("rounds", True, f"other bits on the {NAME}"),
]


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    run_stages(CATALOG / "ionosphere", folder, train=QUICK | {"device": "cpu"})
    return folder


@pytest.fixture
def card(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    return Card(monkeypatch)


@pytest.fixture
def gives_the_cpus_weights(on_cpu, tmp_path):
    def run(**changes):
        settings = Settings.read(CATALOG / "ionosphere", {"train": QUICK | changes})
        train(on_cpu / "decoded", on_cpu / "filtered", settings, tmp_path / "results", tmp_path)
        ours, theirs = (f / "results/model/weights.npz" for f in (tmp_path, on_cpu))
        return ours.read_bytes() == theirs.read_bytes()

    return run


def test_a_sound_card_is_checked_named_and_used(card, gives_the_cpus_weights, caplog):
    assert gives_the_cpus_weights()
    assert f"checked the {NAME}" in caplog.text
    assert f"exact, on {NAME}" in caplog.text
    assert card.epochs > QUICK["epochs"]


@pytest.mark.parametrize(("fault", "value", "said"), FAULTS)
def test_auto_gives_up_a_faulty_card(card, gives_the_cpus_weights, caplog, fault, value, said):
    setattr(card, fault, value)
    assert gives_the_cpus_weights()
    (notice,) = (r.message for r in caplog.records if r.levelno == logging.WARNING)
    assert said in notice
    assert notice.endswith("Training on the CPU.")


@pytest.mark.parametrize(("fault", "value", "said"), FAULTS)
def test_cuda_refuses_a_faulty_card(card, gives_the_cpus_weights, fault, value, said):
    setattr(card, fault, value)
    with pytest.raises(SamebitsError, match=r"train\.device is cuda") as raised:
        gives_the_cpus_weights(device="cuda")
    assert said in str(raised.value)


def test_native_needs_no_equal_bits(card, gives_the_cpus_weights, caplog):
    card.rounds = True
    assert not gives_the_cpus_weights(arithmetic="native")
    assert f"native, on {NAME}" in caplog.text


@pytest.mark.parametrize("error", [NO_KERNELS, OLD_DRIVER])
def test_verify_passes_over_a_card_that_torch_cannot_use(card, capsys, monkeypatch, error):
    card.start_error = error
    monkeypatch.setattr(check, "digests", lambda device: [])
    check.verify()
    assert "not checked: cuda:0. PyTorch" in capsys.readouterr().out


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_an_absent_gpu_is_an_error(gives_the_cpus_weights):
    with pytest.raises(SamebitsError, match="finds no such GPU"):
        gives_the_cpus_weights(device="cuda")
