"""A model in several files, with its own optimizer, schedule, augmentation, scores and codes."""

import copy
import shutil

import numpy as np
import pytest
import torch
from sklearn.metrics import brier_score_loss
from torch.nn import functional

import samebits
from samebits import SamebitsError
from samebits.data.history import read_history
from tests.models.test_training import interrupted_then_finished, trainer_of
from tests.support.datasets import CATALOG, run_stages
from tests.support.training import batches_of

BLOCKS = """
    from .parts.sizes import WIDTH
    def block(inputs):
        return nn.Sequential(nn.Linear(inputs, WIDTH), nn.BatchNorm1d(WIDTH), nn.Dropout(0.2))
"""
RECIPE = """
    from models.blocks import WIDTH, block

    def build(inputs, outputs):
        model = nn.Sequential(block(inputs[0]), nn.Tanh(), nn.Linear(WIDTH, outputs))
        model[0][0].bias.requires_grad = False
        return model

    def optimizer(model, lr=0.01):
        groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.1}]
        optimizer = torch.optim.NAdam(groups, lr, weight_decay=0.1)
        return optimizer

    def schedule(step, steps, warm_up=5):
        return min((step + 1) / warm_up, 1 - step / steps)

    def augment(inputs, noise=0.1):
        return inputs + noise * torch.randn_like(inputs)

    def metrics(outputs, targets):
        return {"brier": (outputs.softmax(1)[:, 1] - targets).square().mean(), "accuracy": 7}

    def encode(model, inputs):
        return model[0](inputs)
"""
LINEAR = "def build(inputs, outputs): return nn.Linear(inputs[0], outputs)\n"


@pytest.fixture
def recipe(shop):
    (shop.root / "src/models/parts").mkdir()
    shop.write("WIDTH = 6", "parts/sizes")
    shop.write(BLOCKS, "blocks")
    shop.write(RECIPE)
    return shop


def test_the_hooks_train_as_a_plain_loop_does(recipe):
    recipe.write(RECIPE.replace("noise * torch.randn_like(inputs)", "noise"))
    recipe.write(BLOCKS.replace("0.2", "0"), "blocks")
    ours = trainer_of(recipe, options={"noise": 0.5, "warm_up": 3})
    plain, frozen = copy.deepcopy(ours.model).double().train(), ours.model[0][0].bias.clone()
    groups = [{"params": plain[0].parameters()}, {"params": plain[2].parameters(), "lr": 0.1}]
    stock = torch.optim.NAdam(groups, 0.01, weight_decay=0.1)
    rates = torch.optim.lr_scheduler.LambdaLR(stock, lambda k: min((k + 1) / 3, 1 - k / 15))
    for epoch in range(2):
        assert ours.learning_rate(epoch) == pytest.approx(rates.get_last_lr()[0])
        for x, y in batches_of(ours, epoch):
            stock.zero_grad()
            functional.cross_entropy(plain(x.double() + 0.5), y).backward()
            stock.step()
            rates.step()
        ours.epoch(epoch)
    torch.testing.assert_close(
        ours.model.state_dict(), plain.state_dict(), check_dtype=False, rtol=1e-3, atol=1e-4
    )
    assert ours.model[0][0].bias.equal(frozen)


def test_a_run_with_every_hook_resumes_to_the_same_bytes(recipe, monkeypatch, caplog):
    caplog.set_level("INFO")
    resumed = interrupted_then_finished(recipe, monkeypatch, epochs=4)
    assert "resuming after epoch 2" in caplog.text
    assert not [r for r in caplog.records if r.levelname == "WARNING" and "own.py" in r.message]
    recipe.train(epochs=4)
    assert resumed == recipe.digest()


def test_an_optimizer_that_needs_a_closure_trains_and_resumes(shop, monkeypatch, caplog):
    caplog.set_level("INFO")
    shop.write(LINEAR + "def optimizer(m): return torch.optim.LBFGS(m.parameters(), 0.1, 3)")
    resumed = interrupted_then_finished(shop, monkeypatch, epochs=4, batch_size=999)
    assert "resuming after epoch 2" in caplog.text
    shop.train(epochs=4, batch_size=999)
    losses = [row["train_loss"] for row in read_history(shop.model.parent / "history.csv")]
    assert (resumed, losses) == (shop.digest(), sorted(losses, reverse=True))


def test_a_saved_model_keeps_its_helpers_scores_and_codes(recipe, tmp_path):
    metrics = recipe.train(lr=0.02)
    assert recipe.about()["settings"]["lr"] == 0.02
    kept = shutil.copytree(recipe.model, tmp_path / "kept")
    recipe.write("WIDTH = 9", "parts/sizes")
    with pytest.raises(SamebitsError, match="trust_code"):
        samebits.load_model(kept)
    model, test = samebits.load_model(kept, trust_code=True), samebits.load("ionosphere", "test")
    with torch.no_grad():
        expected = brier_score_loss(test.y, model(test.x).softmax(1)[:, 1])
        torch.testing.assert_close(model.encode(test.x), model.network[0](test.x))
    assert metrics["test"]["brier"] == pytest.approx(expected, rel=1e-5)
    assert metrics["val"]["own_accuracy"] == 7 > metrics["val"]["accuracy"]
    (kept / "models/blocks.py").write_text("WIDTH = 6")
    with pytest.raises(SamebitsError, match="damaged"):
        samebits.load_model(kept, trust_code=True)


def test_metrics_get_a_regression_in_the_targets_own_units(shop):
    own = "def metrics(y, t): return {'gap': (y - t).abs().mean(), 'no': np.nan}"
    shop.layers("nn.Linear(n, outputs)", own)
    train = {"model": "own", "epochs": 1, "task": "regress"}
    scores = run_stages(CATALOG / "digits", shop.root / "out", train=train)["test"]
    assert scores["gap"] == pytest.approx(scores["mae"], rel=1e-5)
    assert "no" not in scores


@pytest.mark.parametrize(
    ("extra", "notice"),
    [
        ("def configure_optimizers(model): pass", "write `def optimizer(model)`"),
        ("def lr_scheduler(step): pass", "write `def schedule(step, steps)`"),
        ("def schedule(epoch): pass", "write `def schedule(step, steps)`"),
        ("criterion = nn.MSELoss()", "write `def loss(outputs, targets)`"),
        ("def augment(x): 1 / 0\nothers = [augment]", "uses `augment` itself"),
        ("task = 'reconstruct'", "write TASK ="),
    ],
)
def test_a_near_miss_gets_a_notice_and_changes_nothing(shop, caplog, extra, notice):
    shop.write(LINEAR)
    shop.train(epochs=1)
    plain = shop.digest()
    shop.write(LINEAR + extra)
    shop.train(epochs=1)
    assert notice in caplog.text
    assert shop.digest() == plain


@pytest.mark.parametrize(
    ("extra", "settings", "message"),
    [
        ("def optimizer(m): return [m]", {}, "returned list"),
        ("def optimizer(m): return torch.optim.SGD([torch.ones(1)])", {}, "not a parameter"),
        ("def optimizer(m): pass", {"lr": 0.1}, "train.lr cannot apply"),
        ("def schedule(a, b): return 1", {"schedule": "linear"}, "train.schedule cannot apply"),
        ("def schedule(a, b): return -1", {}, "returned -1 for step 0"),
        ("def augment(x): return x[:1]", {}, "the same rows"),
        ("def metrics(y, t): return {'all': y}", {}, "each with one number"),
        ("def encode(m, x): return x.sum()", {}, "a row for each"),
        ("from models.broken import f\nf()", {}, r"broken.py, line 4: def f"),
    ],
)
def test_a_mistake_in_a_hook_is_named(shop, extra, settings, message):
    shop.write("def f(): 1 / 0", "broken")
    shop.write(LINEAR + extra)
    with pytest.raises(SamebitsError, match=message):
        shop.train(epochs=1, **settings)


def test_a_models_task_lies_between_the_datasets_and_the_users(shop):
    shop.write(LINEAR + "TASK = 'reconstruct'")
    assert "rmse" in shop.train(epochs=1)["test"]
    assert np.prod(shop.weights()["bias"].shape) > 30
    assert "accuracy" in shop.train(epochs=1, task="classify")["test"]
