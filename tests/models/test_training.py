import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import samebits
from samebits.nn.model_file import ModelFile
from samebits.nn.seeding import seeded
from samebits.pipeline.train import checkpoint, loop
from samebits.pipeline.train.checkpoint import Checkpoint
from samebits.pipeline.train.recipe import Recipe
from samebits.pipeline.train.settings import TrainSettings
from samebits.project.settings import Settings
from tests.support import training
from tests.support.training import examples

NORMED = "nn.Linear(n, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(0.3), nn.Linear(8, outputs)"
STATEFUL = {
    "a replaced buffer": """
        class Extra(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("history", torch.zeros(()))
            def forward(self, x):
                if self.training:
                    self.history = 0.9 * self.history + 0.1 * x.detach().mean()
                return x - self.history
    """,
    "a frozen average": """
        class Extra(nn.Module):
            def __init__(self):
                super().__init__()
                self.mean = nn.Parameter(torch.zeros(()), requires_grad=False)
            def forward(self, x):
                if self.training:
                    self.mean.data.lerp_(x.detach().mean(), 0.1)
                return x - self.mean
    """,
    "global generators": """
        import random
        class Extra(nn.Module):
            def forward(self, x):
                return x * (random.random() + np.random.rand()) if self.training else x
    """,
}
NOISY = "class Extra(nn.Module):\n    {}\n    def forward(self, x):\n        {}\n"
HIDDEN = {
    "an attribute": NOISY.format(
        "steps = 0", "self.steps += self.training; return x * (1 + self.training * self.steps / 9)"
    ),
    "a class attribute": NOISY.format(
        "steps = 0", "Extra.steps += self.training; return x * (1 + self.training * self.steps / 9)"
    ),
    "a cached draw": "import functools\ndrawn = functools.cache(lambda n: torch.rand(n))\n"
    + NOISY.format("pass", "return x * drawn(1) if self.training else x"),
    "a cached method": "import functools\n"
    + NOISY.format(
        "drawn = staticmethod(functools.lru_cache(lambda: torch.rand(1)))",
        "return x * self.drawn() if self.training else x",
    ),
    "a keyword's default": "def drawn(*, __kept={}): return __kept.setdefault(0, torch.rand(1))\n"
    + NOISY.format("pass", "return x * drawn() if self.training else x"),
    "a tensor's attribute": "kept = torch.zeros(1)\n"
    + NOISY.format(
        "pass", "return x * vars(kept).setdefault('a', torch.rand(1)) if self.training else x"
    ),
    "a global generator": "draws = np.random.default_rng(0)\n"
    + NOISY.format("pass", "return x * draws.random() if self.training else x"),
}


def trainer_of(shop, task="classify", rows=70, options=(), **changes):
    recipe = Recipe(**{"batch_size": 16, "epochs": 3, "lr": 0.02} | changes)
    code = ModelFile.read(shop.root / "src/models/own.py")
    return training.trainer_of(code, recipe, task, rows=rows, options=dict(options))


@pytest.mark.parametrize("arithmetic", ["exact", "native"])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("task", ["classify", "regress"])
def test_an_epoch_agrees_with_a_plain_float64_loop(shop, task, optimizer, arithmetic):
    shop.layers("nn.Linear(n, 8, bias=False), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, outputs)")
    ours = trainer_of(shop, task, optimizer=optimizer, arithmetic=arithmetic, weight_decay=0.1)
    plain = copy.deepcopy(ours.model).double().train()
    make = partial(torch.optim.SGD, momentum=0.9) if optimizer == "sgd" else torch.optim.AdamW
    stock = make(plain.parameters(), lr=0.02, weight_decay=0.1)
    for x, y in training.batches_of(ours):
        stock.zero_grad()
        outputs = plain(x.double())
        if task == "classify":
            functional.cross_entropy(outputs, y).backward()
        else:
            functional.mse_loss(outputs, y.double()).backward()
        stock.step()
    ours.epoch(0)
    torch.testing.assert_close(
        ours.model.state_dict(), plain.state_dict(), check_dtype=False, rtol=1e-3, atol=1e-4
    )


def interrupted_then_finished(shop, monkeypatch, **train):
    def stop(row):
        if row["epoch"] == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "Checkpoint", partial(Checkpoint, every_seconds=0))
    with monkeypatch.context() as patch:
        run = loop.train
        patch.setattr(loop, "train", lambda trainer, saved, _, **__: run(trainer, saved, stop))
        with pytest.raises(KeyboardInterrupt):
            shop.train(**train)
    shop.train(**train)
    return shop.digest()


@pytest.mark.parametrize(
    ("extra", "arithmetic"), [*((e, "exact") for e in STATEFUL), ("a replaced buffer", "native")]
)
def test_a_resumed_run_ends_as_an_unbroken_one(shop, monkeypatch, caplog, extra, arithmetic):
    caplog.set_level("INFO")
    shop.layers(f"Extra(), {NORMED}", STATEFUL[extra])
    settings = {"epochs": 4, "patience": 3, "arithmetic": arithmetic}
    resumed = interrupted_then_finished(shop, monkeypatch, **settings)
    assert "resuming after epoch 2" in caplog.text
    shop.train(**settings)
    assert resumed == shop.digest()


@pytest.mark.parametrize("extra", HIDDEN)
def test_state_that_no_checkpoint_holds_starts_afresh(shop, monkeypatch, caplog, extra):
    shop.layers(f"Extra(), {NORMED}", HIDDEN[extra])
    again = interrupted_then_finished(shop, monkeypatch, epochs=3)
    assert "cannot be resumed" in caplog.text
    shop.train(epochs=3)
    assert again == shop.digest()


def test_recurrent_and_parametrized_layers_can_be_resumed(shop):
    shop.write("""
        class Net(nn.Module):
            def __init__(self, outputs):
                super().__init__()
                self.rnn = nn.LSTM(3, 4, batch_first=True)
                self.out = nn.utils.parametrizations.weight_norm(nn.Linear(4, outputs))
            def forward(self, x):
                return self.out(self.rnn(x.view(-1, 3, 3))[0][:, -1])
        build = lambda inputs, outputs: Net(outputs)
    """)
    trainer = trainer_of(shop)
    trainer.epoch(0)
    trainer.validate()
    assert trainer.resumable


def test_early_stopping_keeps_the_best_epochs_buffers(shop):
    shop.layers(f"Extra(), {NORMED}", STATEFUL["a replaced buffer"])
    shop.train(epochs=40, patience=2, lr=0.1, schedule="constant")
    stopped, kept = shop.digest(), shop.about()["kept_epoch"]
    assert kept + 2 == len((shop.model.parent / "history.csv").read_text().splitlines()) - 1
    shop.train(epochs=kept, lr=0.1, schedule="constant")
    assert stopped == shop.digest()


def test_own_loss_gets_options_the_model_and_targets_in_the_predictions_shape(shop):
    shop.write("""
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x).view(-1, 3, 1), "extra"
        def build(inputs, outputs, bias=True):
            return Net(inputs[0], outputs, bias)
        def loss(outputs, targets, model, penalty=0.0):
            return (outputs[0] - targets).abs().mean() + penalty * model.weight.abs().sum()
    """)
    trainer = trainer_of(shop, "regress", options={"bias": False, "penalty": 0.5})
    val, weight = examples("regress", 20, 1), trainer.model.weight.detach().double().numpy()
    expected = np.abs(val.x @ weight.T - val.y).mean() + 0.5 * np.abs(weight).sum()
    assert trainer.validate()["val_loss"] == pytest.approx(expected, rel=1e-6)


def test_assigning_to_a_weights_data_does_not_end_its_training(shop):
    clipped = """
        class Clipped(nn.Linear):
            def forward(self, x):
                self.weight.data = self.weight.data.clamp(-99, 99)
                return super().forward(x)
    """
    shop.layers("Clipped(n, outputs)", clipped)
    shop.train()
    assigned = shop.digest()
    shop.layers("nn.Linear(n, outputs)")
    shop.train()
    assert assigned == shop.digest()


def test_a_last_batch_of_one_row_does_not_stop_batch_norm(shop):
    shop.layers(NORMED)
    trainer = trainer_of(shop, rows=33)
    assert np.isfinite(trainer.epoch(0)["train_loss"])
    assert trainer.model[2].num_batches_tracked == 2


def test_lazy_layers_are_sized_before_training(shop):
    shop.layers("nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(outputs)")
    metrics = shop.train(epochs=10, lr=0.02)
    assert metrics["val"]["accuracy"] > metrics["constant"]["val"]["accuracy"]


@pytest.mark.parametrize("arithmetic", ["exact", "native"])
def test_the_seed_decides_the_weights(shop, arithmetic):
    shop.layers(NORMED)
    digests = []
    for seed in (0, 1, 0):
        torch.manual_seed(len(digests))
        shop.train(seed=seed, arithmetic=arithmetic)
        digests.append(shop.digest())
    assert digests[0] == digests[2] != digests[1]


def test_transforms_draw_from_their_own_seed_within_the_exact_mode():
    def draw(stream):
        with seeded(stream):
            return torch.rand(()).item()

    with samebits.exact():
        assert draw(1) == draw(1) != draw(2)


def test_a_datasets_recipe_for_a_model_lies_between_its_defaults_and_the_users_settings():
    recipes = {"cnn": {"lr": 0.2, "epochs": 3, "options": {"width": 4, "hidden": 5}}}
    defaults = {"train": {"lr": 0.1, "epochs": 9, "batch_size": 7, "models": recipes}}
    given = {"model": "cnn", "epochs": 1, "options": {"width": 8, "hidden": None}}
    chosen = TrainSettings.of(Settings(defaults, {"train": given}))
    assert (chosen.lr, chosen.epochs, chosen.batch_size) == (0.2, 1, 7)
    assert chosen.options == {"width": 8, "hidden": 5}
    usual = TrainSettings.of(Settings(defaults, {}))
    assert (usual.model, usual.lr, usual.options) == ("mlp", 0.1, {})
