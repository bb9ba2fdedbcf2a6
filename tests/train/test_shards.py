import copy
import os
import subprocess
import sys
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from samebits.pipeline.train.group import branches
from tests.support.machines import MACHINES
from tests.support.projects import CHECKOUT
from tests.support.torchrun import LOOPBACK, free_port
from tests.support.training import batches_of, file_trainer
from tests.train.on_processes import trained


@given(st.integers(1, 70), st.lists(st.integers(0, 70), max_size=5))
def test_any_runs_of_terms_are_whole_branches_that_cover_them(count, cuts):
    runs = pairwise(sorted([0, count, *(cut % count for cut in cuts)]))
    spans = [span for run in runs for span in branches((0, count), run)]
    assert [term for span in spans for term in range(*span)] == list(range(count))


def sharded_gradients(trainer, x, y):
    def of_part(*arguments):
        loss, *gradients = trainer._compute_gradients(*arguments)
        return loss, gradients

    return trainer._shards.average_gradients(of_part, 0, x, y)


def test_a_sharded_step_is_the_mean_of_its_parts_weighted_by_rows():
    ours = file_trainer("cnn", "cpu", 3, width=4, hidden=8, dropout=0)
    start, (x, y) = copy.deepcopy(ours.model).double().train(), batches_of(ours)[0]
    parts = []
    for rows in (slice(6), slice(6, 11), slice(11, 16)):
        part = copy.deepcopy(start)
        loss = functional.cross_entropy(part(x[rows].double()), y[rows])
        values = [loss, *torch.autograd.grad(loss, part.parameters()), *part.buffers()]
        parts.append([value.detach().double() * len(y[rows]) / 16 for value in values])
    ours.model.train()
    loss, gradients = sharded_gradients(ours, x, y)
    found = [value.double() for value in (loss[0], *gradients, *ours.model.buffers())]
    torch.testing.assert_close(found, [*map(sum, zip(*parts, strict=True))], atol=1e-6, rtol=1e-4)


@pytest.mark.extended
@pytest.mark.parametrize(
    "count", [pytest.param(2, marks=pytest.mark.slow), 3, pytest.param(4, marks=pytest.mark.slow)]
)
def test_any_number_of_processes_on_different_machines_gives_one_result(count):
    meeting = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "WORLD_SIZE": str(count),
    }
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.train.on_processes", "cpu"],
            cwd=CHECKOUT,
            env=os.environ | LOOPBACK | meeting | MACHINES[rank % 3] | {"RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(count)
    ]
    printed = [process.communicate(timeout=600)[0] for process in processes]
    assert printed[0].split()[-1:] == [trained("cpu")]


def test_buffers_far_from_their_new_values_are_averaged_and_constants_stay():
    ours = file_trainer("cnn", "cpu", 3, width=4, hidden=8)
    for name, start in (("peak", -torch.inf), ("low", 1e9), ("constant", 0.7)):
        ours.model.register_buffer(name, torch.tensor(start))

    def observe(model, inputs):
        model.peak, model.low = model.peak.clamp(min=2), model.low.clamp(max=1.5)

    ours.model.register_forward_pre_hook(observe)
    sharded_gradients(ours, *batches_of(ours)[0])
    assert (ours.model.peak, ours.model.low, ours.model.constant) == (2, 1.5, torch.tensor(0.7))
