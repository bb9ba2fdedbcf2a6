"""On a torch that was not tested, the mode tries its hooks first, and refuses if one is dead."""

import sys
import threading

import pytest
import torch

from samebits import SamebitsError, exact
from samebits.mode import backward, block, optimizers, safe, workers
from samebits.mode.calls.table import REPLACEMENTS
from tests.support.projects import CHECKOUT, run


@pytest.fixture(autouse=True)
def newer_torch(monkeypatch):
    block._install_hooks()
    monkeypatch.setattr(torch, "__version__", "2.99.0+cpu")
    block.check_hooks.cache_clear()
    yield
    block.check_hooks.cache_clear()


def test_sound_hooks_pass_once_and_leave_the_callers_state(monkeypatch):
    calls, check = [], block.failed_probe
    monkeypatch.setattr(block, "failed_probe", lambda enter: calls.append(1) or check(enter))
    state, drawn = torch.get_rng_state(), []
    for _ in range(2):
        with torch.no_grad(), torch.device("meta"), exact(4):
            drawn.append(torch.rand(3, device="cpu"))
    assert calls == [1]
    assert torch.equal(*drawn)
    assert torch.equal(state, torch.get_rng_state())


def test_a_tested_torch_is_not_probed(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.14.1+cu130")
    with exact():
        assert block.check_hooks.cache_info().misses == 0


@pytest.mark.parametrize(
    ("owner", "name", "dead", "named"),
    [
        (torch.random, "default_generator", lambda: torch.default_generator, "generators"),
        (
            torch.nn.init,
            "_no_grad_trunc_normal_",
            lambda: torch.nn.init._no_grad_trunc_normal_.__wrapped__,
            "generators",
        ),
        (threading.Thread, "start", lambda: threading.Thread.start.__wrapped__, "threads"),
        (backward, "_renumber", lambda: lambda roots: None, "backward passes"),
        (optimizers, "_settings", lambda: lambda group: {}, "training steps"),
        (workers, "callers", lambda: lambda frame: (), "DataLoader"),
        (safe, "BATCH_FROM_WORKERS", lambda: "renamed", "DataLoader"),
    ],
)
def test_a_dead_hook_is_named_and_refused_each_time(monkeypatch, owner, name, dead, named):
    monkeypatch.setattr(owner, name, dead())
    for _ in range(2):
        with pytest.raises(SamebitsError, match=f"torch 2.99.0.*{named}.*pip install"), exact():
            pytest.fail("the block ran")


def test_a_call_that_is_no_longer_replaced_changes_a_digest(monkeypatch):
    monkeypatch.delitem(REPLACEMENTS, torch.nn.functional.scaled_dot_product_attention)
    with pytest.raises(SamebitsError, match="training steps"), exact():
        pytest.fail("the block ran")


def test_an_interface_that_has_gone_gets_the_same_advice():
    code = (
        "import samebits, torch; del torch.utils._python_dispatch._push_mode\n"
        "try: samebits.exact\nexcept samebits.SamebitsError as error: print(error)"
    )
    assert "pip install torch==" in run(CHECKOUT, sys.executable, "-c", code)
