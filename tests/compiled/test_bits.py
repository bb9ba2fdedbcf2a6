"""The compiled step against the torch path, which defines its bits."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from samebits.base.errors import SamebitsError
from samebits.mlp.compiled import network
from samebits.mlp.compiled.trainer import CompiledTrainer
from samebits.mlp.trainer import MLPTrainer
from samebits.train import loop
from samebits.train.checkpoint import Checkpoint
from tests.compiled.agreement import Case, cases, check, outcome, threads
from tests.support.projects import CHECKOUT, run
from tests.support.training import RECIPE, weight_bytes

WIDE = Case(replace(RECIPE, hidden=(200, 130), batch_size=40), shape=(150,), rows=250)


@settings(max_examples=100)
@given(cases())
def test_any_run_has_torchs_bits_on_one_two_and_five_threads(case):
    check(case)


@pytest.mark.slow
@settings(max_examples=3000)
@given(cases())
def test_many_more_runs(case):
    check(case)


@pytest.mark.extended
def test_so_does_code_for_a_generic_processor():
    command = sys.executable, "-m", "tests.compiled.agreement", 40
    assert "generic" in run(CHECKOUT, *command, env={"NUMBA_CPU_NAME": "generic"})


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_tiny_values_are_zeroed_on_the_same_steps(optimizer, monkeypatch):
    monkeypatch.setattr(network, "_PRODUCTS_A_CALL", 1)  # each step in a call of its own
    changes = {"momentum": 0.1, "weight_decay": 0.0, "batch_size": 3, "optimizer": optimizer}
    case = Case(replace(RECIPE, **changes), zeros=0.97, scale=1e-18)
    check(case, [1])


def test_a_large_batch_has_a_coarser_grid():
    check(Case(replace(RECIPE, batch_size=4200, epochs=2), rows=4300, val_rows=4400))


@pytest.mark.parametrize("lists_gradient", [False, True])
def test_either_operand_of_the_update_may_be_the_sparse_one(lists_gradient, monkeypatch):
    monkeypatch.setattr(network, "_gradient_is_sparser", lambda layer: lists_gradient)
    check(replace(WIDE, recipe=replace(WIDE.recipe, batch_size=300, epochs=2), rows=340))


def test_logits_far_apart():
    check(Case(replace(RECIPE, lr=1e-9, label_smoothing=0.1), scale=1e6), [1])


def test_the_first_of_tied_classes_is_the_prediction():
    trainers = Case(RECIPE).on_torch(), Case(RECIPE).compiled()
    for trainer in trainers:
        trainer.weights.zero_()
    assert trainers[0].validate() == trainers[1].validate()


@pytest.mark.parametrize("task", ["classify", "regress"])
@pytest.mark.parametrize(("lr", "scale"), [(30.0, 1.0), (1e12, 1.0), (1e38, 1.0), (1.0, 1e30)])
def test_a_run_diverges_in_the_same_epoch(task, lr, scale):
    case = Case(replace(RECIPE, lr=lr, epochs=30, weight_decay=0.5), task, scale=scale)
    assert outcome(case.compiled())[-1] == "diverged"
    check(case, [1])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("split", [0, 1])
def test_one_bad_input_is_never_skipped(bad, split):
    arguments = Case(replace(RECIPE, dropout=(0.99, 0.99, 0.99))).arguments()
    arguments[split].x[3, 4] = bad
    with pytest.raises(SamebitsError, match="NaN or infinite in epoch 1"):
        loop.train(CompiledTrainer(*arguments))


class StopError(Exception):
    pass


@pytest.mark.parametrize("engines", [("on_torch", "compiled"), ("compiled", "on_torch")])
def test_a_checkpoint_of_one_resumes_on_the_other(engines, tmp_path):
    recipe = replace(RECIPE, optimizer="adamw", shift=1, epochs=30, patience=3)
    case = Case(recipe, shape=(2, 5, 6), has_pixels=True)
    whole, first, second = (getattr(case, name)() for name in ("on_torch", *engines))
    expected, checkpoint, seen = loop.train(whole), Checkpoint(tmp_path / "run.npz", 0), []
    assert expected.kept_epoch < len(expected.history) < 30

    def stop(row):
        if row["epoch"] == 2:
            raise StopError

    with pytest.raises(StopError):
        loop.train(first, checkpoint, stop)
    assert loop.train(second, checkpoint, seen.append) == expected
    assert seen == expected.history[2:]
    assert weight_bytes(second) == weight_bytes(whole)


def test_two_callers_beside_torchs_threads():
    expected, a = outcome(WIDE.on_torch()), torch.ones(300, 300)
    with threads(3), ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(lambda: outcome(WIDE.compiled())) for _ in range(4)]
        while not all(found.done() for found in runs):
            assert (a @ a).min() == 300
    assert [found.result() for found in runs] == [expected] * 4


def _exit_with_whether_it_differs(expected):
    torch.set_num_threads(1)  # as a DataLoader's worker does, since torch's own pool is lost
    sys.exit(outcome(WIDE.compiled()) != expected)


def test_a_fork_after_threads_have_run():
    with threads(3):
        expected = outcome(WIDE.compiled())
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=_exit_with_whether_it_differs, args=[expected], daemon=True)
        child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.parametrize(("width", "allowed", "helpers"), [(8, 4, 0), (600, 1, 0), (600, 3, 2)])
def test_threads_go_to_large_steps_up_to_torchs_number(width, allowed, helpers, monkeypatch):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: (started.append(self), start(self)))
    monkeypatch.setattr(torch, "get_num_threads", lambda: allowed)
    Case(replace(RECIPE, hidden=(width, width), batch_size=70)).compiled().epoch(0)
    assert len(started) == helpers


def test_it_goes_on_when_no_thread_can_start(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    check(WIDE, [4])


def test_it_never_calls_the_torch_step(monkeypatch):
    monkeypatch.setattr(MLPTrainer, "losses", None)
    assert len(loop.train(Case(RECIPE).compiled()).history) == RECIPE.epochs


def test_examples_of_another_shape_are_refused():
    train, _, outputs, recipe = Case(RECIPE).arguments()
    with pytest.raises(ValueError, match="do not fit"):
        CompiledTrainer(train, Case(RECIPE, shape=(8,)).examples(5, 0), outputs, recipe)
