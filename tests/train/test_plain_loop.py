"""What a model file does in a plain loop, it does in the trainer, or it is refused."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from samebits import SamebitsError
from samebits.nn.model_file import ModelFile
from tests.support.training import RECIPE, batches_of, trainer_of

SOURCE = """
import torch
from torch import nn

def build(inputs, outputs):
    net = nn.Sequential(nn.Linear(9, 9), nn.Tanh(), nn.Linear(9, 9), nn.Linear(9, outputs))
    {built}
    return net

class Own(torch.optim.SGD):
    def step(self):
        super().step()
        {stepped}

    def zero_grad(self):
        {cleared}

def optimizer(model):
    return Own(model.parameters(), lr=0.5)
"""
HALVING = "self.param_groups[0]['lr'] /= 2"


def trainer(schedule="constant", built="", stepped="", cleared="super().zero_grad()"):
    source = SOURCE.format(built=built, stepped=stepped, cleared=cleared)
    return trainer_of(ModelFile(Path("own.py"), source), replace(RECIPE, schedule=schedule))


def test_an_optimizer_adapts_its_own_rate_as_in_a_plain_loop_and_after_a_resume():
    ours, resumed, plain = (trainer(stepped=HALVING) for _ in range(3))
    ours.epoch(0)
    resumed.restore(ours.state())
    resumed.epoch(1)
    model = plain.model.double()
    for step, (x, y) in enumerate([*batches_of(plain, 0), *batches_of(plain, 1)]):
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(x.double()), y).backward()
        torch.optim.SGD(model.parameters(), 0.5 / 2**step).step()
    expected = torch.nn.utils.parameters_to_vector(model.parameters()).float()
    torch.testing.assert_close(resumed.weights, expected)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"stepped": HALVING, "schedule": "linear"}, "changes its own learning rate"),
        ({"cleared": "pass"}, "keeps gradients"),
        ({"built": "net.pairs = [(1, net[0].weight.data[2:4])]"}, "pairs shares the memory of 0.w"),
        ({"built": "net[2].weight = nn.Parameter(net[0].weight.t())"}, "2.weight shares"),
        ({"built": "net.register_buffer('b', net[0].bias.detach())"}, "b shares"),
    ],
)
def test_what_would_be_lost_is_refused(given, words):
    with pytest.raises(SamebitsError, match=words):
        made = trainer(**given)
        made.epoch(0), made.epoch(1)


@pytest.mark.parametrize(
    "built",
    [
        "net[2].weight = net[0].weight",
        "nn.utils.spectral_norm(net[0])",
        "net[0].bias.data, net[2].bias.data = torch.zeros(2, 9)",
    ],
)
def test_harmless_sharing_trains(built):
    made = trainer(built=built)
    assert made.epoch(0)["train_loss"] > made.epoch(1)["train_loss"]
