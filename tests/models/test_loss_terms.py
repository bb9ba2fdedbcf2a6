"""A loss that returns a dict, and one that follows the step."""

import numpy as np
import pytest

from samebits import SamebitsError
from samebits.data.history import read_history

LAYERS = "nn.Linear(n, outputs)"
TERMS = """
def loss(outputs, targets{}):
    fit = nn.functional.cross_entropy(outputs, targets, reduction="none")
    size = outputs.square().mean(1)
    return {}
"""


def history(shop, returned, parameters="", **train):
    shop.layers(LAYERS, TERMS.format(parameters, returned))
    shop.train(**{"batch_size": 16, "epochs": 3} | train)
    return read_history(shop.model.parent / "history.csv")


@pytest.mark.parametrize("train", [{}, {"shards": 3}, {"members": 2}])
def test_each_term_is_recorded_and_changes_no_weight(shop, train):
    history(shop, "fit + 0.5 * size", **train)
    plain = shop.digest()
    terms = '{"fit": fit, "loss": fit + 0.5 * size, "size": size, "two": 2, "gone": size / 0}'
    rows = history(shop, terms, **train)
    assert shop.digest() == plain
    for row in rows:
        for split in ("train", "val"):
            total, fit, size, two = (row[f"{split}_{x}"] for x in ("loss", "fit", "size", "two"))
            assert (total, two) == pytest.approx((fit + 0.5 * size, 2), rel=1e-5)
        assert "train_gone" not in row
    assert ">size<" in (shop.model.parent / "plots/learning.svg").read_text()


def test_the_loss_gets_each_step_and_validation_the_last(shop):
    rows = history(shop, '{"loss": fit, "step": step, "steps": steps}', ", step, steps")
    count = len(np.load(shop.root / "out/filtered/train.npy"))
    sizes = np.diff([*range(0, count, 16), count])
    expected = [np.average(np.arange(len(sizes)) + n * len(sizes), weights=sizes) for n in range(3)]
    assert [row["train_step"] for row in rows] == pytest.approx(expected)
    assert {(row["val_step"] + 1, row["train_steps"]) for row in rows} == {(3 * len(sizes),) * 2}


@pytest.mark.parametrize(
    ("returned", "parameters", "words"),
    [
        ('{"total": fit}', "", 'total under "loss"'),
        ('{"loss": fit.detach()}', "", "no gradient"),
        ('{"loss": fit, "a,b": size}', "", "short name"),
        ('{"loss": fit} | ({"size": size} if step > 3 else {})', ", step", "same ones at every"),
        ("fit", ", steps=10", "can have no default"),
    ],
)
def test_mistakes(shop, returned, parameters, words):
    with pytest.raises(SamebitsError, match=words):
        history(shop, returned, parameters)


def test_members_of_unequal_size_each_validate_with_their_own_steps(shop):
    terms = '{"loss": fit, "steps": steps}'
    rows = history(shop, terms, ", steps", members=3, batch_size=5, epochs=5)
    assert rows[0]["train_steps"] == pytest.approx((185 + 190 + 190) / 3)  # the members' mean
    assert all(row["val_steps"] == row["train_steps"] for row in rows)
