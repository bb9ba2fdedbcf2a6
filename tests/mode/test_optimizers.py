import math

import pytest
import torch
from torch import optim
from torch.optim import lr_scheduler

from samebits import digest, exact
from tests.mode.audit import Audit
from tests.mode.table import numbers

OPTIMIZERS = [
    (optim.SGD, {"momentum": 0.9, "nesterov": True}),
    (optim.Adam, {"amsgrad": True}),
    (optim.AdamW, {}),
    (optim.AdamW, {"betas": (torch.tensor(0.875), torch.tensor(0.984375))}),
    (optim.RMSprop, {"momentum": 0.5, "centered": True}),
    *(
        (kind, {})
        for kind in (optim.Adadelta, optim.Adagrad, optim.Adamax, optim.NAdam, optim.RAdam)
    ),
]


def descended(kind, dtype=torch.float32, schedule=None, **options):
    weights = numbers("weights", (300,), dtype).requires_grad_()
    optimizer = kind([weights], lr=0.05, weight_decay=0.1, **options)
    scheduler = schedule and schedule(optimizer)
    for step in range(8):
        weights.grad = numbers(f"gradient {step}", (300,), dtype)
        torch.nn.utils.clip_grad_norm_([weights], 10.0)
        optimizer.step()
        if scheduler:
            scheduler.step()
    return weights.detach()


@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS)
def test_steps_are_near_float64s(kind, options):
    with Audit() as audit, exact():
        found = descended(kind, **options)
    assert not audit.doubtful
    assert (found - descended(kind, torch.float64, **options)).abs().max() < 2e-6


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW])
def test_every_implementation_gives_the_same_bits(kind, dtype):
    with exact():
        choices = [{}, {"foreach": False}, {"foreach": True}, {"fused": True}]
        assert len({digest(descended(kind, dtype, **choice)) for choice in choices}) == 1


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 9),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9),
    ],
)
def test_the_last_bit_of_the_c_librarys_cosine_does_not_count(schedule, monkeypatch):
    def both():
        with exact():
            ours = descended(optim.AdamW, torch.float64, schedule)
        return digest(ours), digest(descended(optim.AdamW, torch.float64, schedule))

    (ours, plain), cos = both(), math.cos
    monkeypatch.setattr(math, "cos", lambda x: math.nextafter(cos(x), 0))
    ours_now, plain_now = both()
    assert ours_now == ours
    assert plain_now != plain


def test_a_parameter_that_misses_steps_keeps_its_own_count_and_a_stale_graph_is_noticed():
    def trained(foreach):
        both = [numbers(name, (9,)).requires_grad_() for name in "ab"]
        optimizer = optim.AdamW(both, foreach=foreach)
        for step in range(4):
            optimizer.zero_grad()
            (both[0] * (both[1] if step else 3)).sum().backward()
            stale = (both[0] * both[0]).sum()
            optimizer.step()
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                stale.backward()
        return digest({"": both})

    with exact():
        assert trained(None) == trained(False)


def test_a_step_leaves_the_users_settings():
    optimizer = optim.Adam([torch.zeros(2, requires_grad=True)], lr=0.1, fused=True)
    lr_scheduler.StepLR(optimizer, 5)
    before = optimizer.state_dict()["param_groups"]
    with exact():
        optimizer.step()
    assert optimizer.state_dict()["param_groups"] == before
    assert type(optimizer.param_groups[0]["betas"][0]) is float
