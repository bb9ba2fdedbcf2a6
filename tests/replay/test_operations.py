"""A replayed operation gives the mode's bits, on values that the recording never saw."""

import gc
import math
from contextlib import contextmanager, nullcontext

import pytest
import torch

from samebits import digest, exact
from samebits.mode.replay import Recordings, Replay, runners
from tests.card.parts import count_waits
from tests.mode.table import TABLE, inputs, numbers, values_and_gradients

STEPS = 6
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-42, -3e38, 0.5, -1.5, 2.5]
# They read values, or make a shape from them.
NOT_REPLAYED = {"lgamma", "digamma", "LSTM, packed and projected", "gaussian_nll_loss"}


def both_ways(function, *stacks):
    """Whether it was replayed. Its outputs are the same either way."""

    def step(seed, *batch):
        with exact(seed):
            return list(function(*batch))

    replay = Replay("a step", step, (), Recordings())
    found = replay(range(STEPS), *stacks)
    usual = Replay("a step", step, (), Recordings(), is_on=False)(range(STEPS), *stacks)
    for ours, theirs in zip(found, usual, strict=True):
        assert digest(ours) == digest(theirs)
        assert (ours.signbit() == theirs.signbit())[ours == 0].all()
    return bool(replay.replayed)


@pytest.mark.extended
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_the_table_of_operations():
    left_out = set()
    for name in TABLE:
        stacks = [
            torch.stack([x.detach().flatten().roll(n).view(x.shape) for n in range(STEPS)])
            for x in inputs(name)
        ]

        def function(*batch, name=name):
            return values_and_gradients(name, [x.requires_grad_() for x in batch])

        left_out |= set() if both_ways(function, *stacks) else {name}
    assert left_out == NOT_REPLAYED


def test_torchs_own_elementwise_operations_on_special_values():
    def function(x, y):
        whole, flags = (x.nan_to_num(0, 9, -9).clamp(-99, 99) * 7).long(), x > y
        yield from (x + y, x - 2, 3 - x, x * y, x / y, -x, x.abs(), x.reciprocal(), x.sign())
        yield from (x.round(), x.floor(), x.trunc(), x.relu(), x.clamp(-1, 1), x.maximum(y))
        yield from (x.where(flags, y), x.masked_fill(x.isnan() | y.isinf(), 4), x.double() * y)
        yield from (x <= y, x == 0, x != y, ~flags, flags & (y < 1), flags.float(), x.bool())
        yield from (whole * 3 - whole.abs(), whole & 5, whole.int() > 2.5, whole / 2, whole.sign())
        yield from (torch.ops.aten.threshold_backward(x, y, 0), x.clone().fill_(y[0]))
        yield from (x.view(2, -1).amax(1, True), x.gather(0, whole % 20), x.clone().zero_())

    x, y = numbers("x", (STEPS, 20)), numbers("y", (STEPS, 20))
    x[3:, :10] = y[4:, 5:15] = torch.tensor(SPECIAL)
    y[3, :10] = torch.tensor(SPECIAL)
    assert both_ways(function, x, y)


@pytest.mark.cuda
def test_on_a_card_a_step_is_replayed_and_never_waits():
    def step(seed, x):
        with exact(seed):
            hidden = torch.dropout((x @ weight).relu() + 1, 0.5, True)
            weight.mul_(0.5).add_(x.T @ hidden.log_softmax(1).flip(1))
            return [torch.cat([hidden, x], 1).sum(0) * torch.arange(16, device=x.device)]

    x, weight = numbers("x", (STEPS, 5, 7)), numbers("w", (7, 9))
    expected = Replay("a step", step, [weight], Recordings(), is_on=False)(range(STEPS), x)
    weight, x = numbers("w", (7, 9)).cuda(), x.cuda()
    replay = Replay("a step", step, [weight], Recordings())
    found = replay(range(3), x[:3])
    assert not count_waits(lambda: found.extend(replay(range(3, STEPS), x[3:])))
    assert (digest(torch.cat(found)), replay.replayed) == (digest(expected[0]), 4)


@pytest.mark.parametrize("fails", [False, True])
def test_no_garbage_is_collected_within_a_capture(monkeypatch, fails):
    @contextmanager
    def capturing(graph):
        yield
        if fails:
            raise RuntimeError("operation not permitted when stream is capturing")

    for name, value in {
        "CUDAGraph": object,
        "current_stream": object,
        "stream": nullcontext,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.cuda, "graph", capturing)
    seen = []
    with pytest.raises(RuntimeError) if fails else nullcontext():
        runners._capture_graph([lambda: seen.append(gc.isenabled())])
    assert seen == [False] and gc.isenabled()
