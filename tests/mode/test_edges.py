"""Where a block begins and ends, torch must be as it was, and nothing may be silently plain."""

import io
import math
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn, optim

from samebits import SamebitsError, digest, exact
from samebits.mode import boundary
from tests.mode.table import numbers
from tests.support.machines import OTHER_MACHINES
from tests.support.projects import CHECKOUT, run

X = numbers("x", (9, 700))


def square():
    return digest((X @ X.T).sin())


def test_torchs_default_generator_can_be_passed_inside_and_after():
    with exact(3):
        first = torch.rand(2, generator=torch.random.default_generator)
    with exact(3):
        assert torch.rand(2).equal(first)
    assert torch.random.default_generator is torch.default_generator


@pytest.mark.parametrize("kind", [optim.Adam, optim.NAdam])
def test_an_interrupted_step_leaves_a_state_that_loads(kind):
    def interrupt():
        raise KeyboardInterrupt

    optimizer = kind([nn.Parameter(torch.ones(3))])
    before, file = optimizer.state_dict(), io.BytesIO()
    with exact():
        with pytest.raises(KeyboardInterrupt):
            optimizer.step(interrupt)
        torch.save(optimizer.state_dict(), file)
    assert torch.load(io.BytesIO(file.getvalue())) == before


def test_a_pool_serves_each_block_in_turn():
    plain = square()
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            with exact():
                assert pool.submit(square).result() == square() != plain
            assert pool.submit(square).result() == plain


@pytest.mark.parametrize("close", [lambda held: held.close(), lambda held: in_a_thread(held.close)])
def test_a_python_generators_block_can_end_at_any_time(close):
    def holding():
        with exact():
            yield square()

    plain, held = square(), holding()
    ours = next(held)
    with exact():
        close(held)
        assert square() == ours != plain
    assert square() == plain
    assert not torch._C._len_torch_dispatch_stack() and not torch._C._len_torch_function_stack()


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function).result()


def test_a_step_just_after_the_block_gets_a_warning():
    with exact():
        model = nn.Linear(3, 3)
        optimizer = optim.SGD(model.parameters())
        model(torch.ones(3)).sum().backward()
    with pytest.warns(match="step uses gradients from samebits.exact") as said:
        optimizer.step()
    assert said[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        with exact():
            model(torch.ones(3)).sum().backward()
            optimizer.step()
        model(torch.ones(3)).sum().backward()
        optimizer.step()


@pytest.mark.parametrize("way", ["drawn outside", "built inside", "loaded inside", "reset inside"])
def test_weights_that_were_drawn_outside_get_a_warning(way):
    boundary._SET_INSIDE.clear()
    model = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3))
    with exact(), warnings.catch_warnings(record=True, action="always") as said:
        if way == "built inside":
            model = nn.Linear(3, 3)
        elif way == "loaded inside":
            model.load_state_dict(nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3)).state_dict())
        elif way == "reset inside":
            model[0].reset_parameters()
        for _ in range(2):
            model(torch.ones(3)).sum().backward()
    assert ["made outside" in str(one.message) for one in said] == [True] * (way == "drawn outside")


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64, torch.uint8])
def test_every_cast_to_integers_is_the_rules(dtype):
    x = torch.tensor([math.nan, 3e9, -3e9, math.inf, -5.0])
    expected = torch.tensor([0, 3 * 10**9, -3 * 10**9, 2**63 - 1024, -5]).to(dtype)
    with exact():
        zeros, assigned = torch.zeros(5, 5, dtype=dtype), torch.zeros(5, 2, dtype=dtype)
        for row, value in zip(assigned, x, strict=True):
            row[:] = value
        found = [
            assigned[:, 0],
            torch.cat([zeros[0, :1].clone().fill_(value) for value in x]),
            zeros[0].slice_scatter(x),
            zeros.select_scatter(x, 0, 0)[0],
            zeros.diagonal_scatter(x).diagonal(),
            zeros[0].as_strided_scatter(x, [5], [1]),
        ]
    assert [one.tolist() for one in found] == [expected.tolist()] * 6


@pytest.mark.extended
@pytest.mark.slow
def test_powers_in_float64_optimizers_avoid_the_c_library():
    code = """
import samebits, torch
with samebits.exact(0):
    for kind in (torch.optim.NAdam, torch.optim.RAdam):
        p = torch.nn.Parameter(torch.randn(9, dtype=torch.float64) * 1e-3)
        optimizer = kind([p], lr=1e-2)
        for step in range(2500):
            p.grad = p.detach().roll(1) * 3 + p.detach()
            optimizer.step()
        print(samebits.digest(p))
"""
    machines = {}, OTHER_MACHINES["scalar kernels"]
    assert len({run(CHECKOUT, sys.executable, "-c", code, env=env) for env in machines}) == 1


@pytest.mark.extended
def test_export_records_torchs_own_operations_and_the_block_carries_on():
    with exact():
        model, before = nn.Sequential(nn.Linear(700, 3), nn.GELU()), square()
        program = torch.export.export(model, (X,))
        assert "aten.linear" in str(program.graph)
        assert program.module()(X).equal(model(X)) and square() == before
        with pytest.raises(SamebitsError):
            torch.linalg.eig(X[:, :9])
