"""Replay changes no result of training, whatever the model does."""

import logging

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from samebits import SamebitsError, digest, exact
from samebits.pipeline.train import loop
from tests.replay.generated import (
    BETWEEN_STEPS,
    CASES,
    IMPURE,
    PURE,
    check,
    model,
    replayed_steps,
)
from tests.support.model_files import SMALL
from tests.support.training import RECIPE, file_trainer, trainer, trainer_of, weight_bytes


@pytest.mark.extended
@settings(max_examples=12, phases=[Phase.generate])
@given(st.fixed_dictionaries(CASES))
def test_generated_models(case):
    check(**case)


@pytest.mark.parametrize("first", range(0, len(PURE), 6))
@pytest.mark.extended
def test_a_pure_model_is_replayed(first):
    assert replayed_steps(model(PURE[first : first + 6]), epochs=4) >= 13


@pytest.mark.parametrize("kind", IMPURE)
def test_an_impure_model_is_not_and_the_log_says_why(kind, caplog):
    caplog.set_level(logging.INFO)
    assert not replayed_steps(model([IMPURE[kind]], at=7), epochs=2)
    (reason,) = (text for text in caplog.messages if text.startswith("the step is not replayed"))
    assert "other bits" not in reason


@pytest.mark.parametrize("kind", BETWEEN_STEPS)
def test_a_change_between_steps_is_followed(kind):
    assert replayed_steps(model([BETWEEN_STEPS[kind]]))


@pytest.mark.parametrize(
    "more",
    [
        "def optimizer(model): return torch.optim.RMSprop(model.parameters())",
        "def loss(outputs, targets, model):\n"
        "    return f.cross_entropy(outputs, targets) + model.first.weight.abs().sum() / 99",
        "def augment(inputs): return inputs + torch.randn_like(inputs)",
    ],
)
def test_a_models_own_recipe_is_replayed(more):
    assert replayed_steps(model(PURE[:3], more=more), epochs=3) >= 9


def test_an_index_out_of_range_at_a_late_step_is_the_usual_error():
    late = "x = x + self.embed.weight.gather(0, self.steps.expand(1, 5) // AT * 4)"
    with pytest.raises(SamebitsError, match=r"index 4 is out of bounds.*\n.*line \d+: x = x \+"):
        loop.train(trainer_of(model([late], at=13), RECIPE))


@pytest.mark.parametrize("call", ["gather(0, index.expand(1, 5))", "index_select(0, index[None])"])
def test_a_model_that_catches_that_error_goes_on_as_usual(call):
    lines = ["x, index = self.batch(x), self.steps // AT * 4", "try:"]
    lines += [
        f"    x = x + self.embed.weight.{call}",
        "except (RuntimeError, IndexError):",
        "    x = -x",
    ]
    assert replayed_steps(model(lines)) >= 10


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.extended
def test_the_examples_are_replayed(name, monkeypatch):
    replayed = file_trainer(name, "cpu", **SMALL[name])
    monkeypatch.setenv("SAMEBITS_ENGINE", "torch")
    usual = file_trainer(name, "cpu", **SMALL[name])
    assert loop.train(replayed) == loop.train(usual)
    assert digest(replayed.state()) == digest(usual.state())
    assert (replayed.replay.replayed > 4, usual.replay.replayed) == (True, 0)


def test_a_block_of_the_callers_changes_nothing():
    outside = trainer()
    loop.train(outside)
    with exact(5):
        inside = trainer()
        loop.train(inside)
    assert weight_bytes(inside) == weight_bytes(outside)
    assert inside.replay.replayed == outside.replay.replayed > 10


def test_a_recording_that_gives_other_bits_is_not_used(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    sound = trainer()
    loop.train(sound)
    monkeypatch.setattr("samebits.mode.replay.replay.fuse", lambda p: p.instructions.pop())
    loop.train(faulty := trainer(val_rows=0))
    assert "its recording gave other bits" in caplog.text
    assert weight_bytes(faulty) == weight_bytes(sound)


def test_an_unknown_engine_is_an_error(monkeypatch):
    monkeypatch.setenv("SAMEBITS_ENGINE", "compiled")
    with pytest.raises(SamebitsError, match="Set it to torch, or unset it"):
        trainer()
