"""On a torch that was not tested, the mode tries its hooks first, and refuses if one is dead."""

import sys
import threading

import pytest
import torch
from torch.autograd.profiler import record_function
from torch.optim.optimizer import register_optimizer_step_post_hook

from samebits import SamebitsError, exact
from samebits.mode import backward, block, dataloader, generator, optimizers, workers
from samebits.mode.calls.registry import REPLACEMENTS
from tests.support.projects import CHECKOUT, run


@pytest.fixture(autouse=True)
def newer_torch(monkeypatch):
    block._install_hooks()
    monkeypatch.setattr(torch, "__version__", "2.99.0+cpu")
    (check := block._check_in_a_new_process).cache_clear()
    yield
    check.cache_clear()


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(block, "_check_in_a_new_process", block.check_hooks)


@pytest.mark.extended
def test_sound_hooks_pass_once_and_leave_the_callers_state():
    state, drawn, steps = torch.get_rng_state(), [], []
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        for _ in range(2):
            with torch.no_grad(), torch.device("meta"), exact(4):
                drawn.append(torch.rand(3, device="cpu"))
    assert block._check_in_a_new_process.cache_info().misses == 1
    assert steps == []
    assert torch.equal(*drawn)
    assert torch.equal(state, torch.get_rng_state())


def test_a_tested_torch_is_not_probed(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.14.1+cu130")
    with exact():
        assert block._check_in_a_new_process.cache_info().misses == 0


@pytest.mark.parametrize(
    ("start", "named"),
    [
        ("import samebits.mode.backward as b; b._renumber = lambda roots: []", "backward passes"),
        ("import os; os._exit(9)", "ended with 9"),
    ],
)
@pytest.mark.extended
def test_the_checking_process_is_heard(monkeypatch, tmp_path, start, named):
    (tmp_path / "sitecustomize.py").write_text(start)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SamebitsError, match=named), exact():
        pytest.fail("the block ran")


@pytest.mark.parametrize(
    ("owner", "name", "dead", "named"),
    [
        (generator, "innermost_own_block", lambda: lambda: None, "generators"),
        (
            torch.nn.init,
            "_no_grad_trunc_normal_",
            lambda: torch.nn.init._no_grad_trunc_normal_.__wrapped__,
            "generators",
        ),
        (threading.Thread, "start", lambda: threading.Thread.start.__wrapped__, "threads"),
        (backward, "_renumber", lambda: lambda roots: [], "backward passes"),
        (optimizers, "_step_settings", lambda: lambda group: {}, "training steps"),
        (record_function, "__exit__", lambda: record_function.__exit__.__wrapped__, "failed step"),
        (
            dataloader,
            "_PASSES",
            lambda: type("Forgetful", (dict,), {"get": lambda *_: None})(),
            "DataLoader",
        ),
        (workers, "walk_frames", lambda: lambda frame: (), "DataLoader"),
        (workers, "open_block", lambda: lambda: None, "DataLoader"),
    ],
)
@pytest.mark.usefixtures("in_this_process")
def test_a_dead_hook_is_named_and_refused_each_time(monkeypatch, owner, name, dead, named):
    monkeypatch.setattr(owner, name, dead())
    for _ in range(2):
        with pytest.raises(SamebitsError, match=f"torch 2.99.0.*{named}.*pip install"), exact():
            pytest.fail("the block ran")


@pytest.mark.usefixtures("in_this_process")
def test_a_call_that_is_no_longer_replaced_changes_a_digest(monkeypatch):
    monkeypatch.delitem(REPLACEMENTS, torch.nn.functional.scaled_dot_product_attention)
    with pytest.raises(SamebitsError, match="training steps"), exact():
        pytest.fail("the block ran")


@pytest.mark.extended
def test_an_interface_that_has_gone_gets_the_same_advice():
    code = (
        "import samebits, torch; del torch.utils._python_dispatch._push_mode\n"
        "try: samebits.exact\nexcept samebits.SamebitsError as error: print(error)"
    )
    assert "pip install torch==" in run(CHECKOUT, sys.executable, "-c", code)
