import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.transforms import v2

import samebits
from samebits import SamebitsError
from tests.support.datasets import noise, small_copy


@pytest.fixture(scope="module")
def mnist(tmp_path_factory):
    return small_copy("mnist", tmp_path_factory.mktemp("mnist"))


def epoch(batches):
    return torch.cat([batch[0] for batch in batches])


@given(st.integers(1, 60), st.integers(1, 70), st.booleans())
def test_an_epoch_has_every_row_once_with_its_target(n, batch_size, shuffle):
    batches = samebits.loader(np.arange(n), torch.arange(n) * 2, batch_size, shuffle=shuffle)
    found = list(batches)
    assert len(found) == len(batches)
    assert {len(x) for x, _ in found[:-1]} <= {batch_size}
    assert all(torch.equal(x * 2, y) for x, y in found)
    rows = epoch(found).tolist()
    assert (sorted(rows) if shuffle else rows) == list(range(n))


def test_epochs_differ_repeat_by_seed_and_ignore_a_break():
    whole, broken, other = (samebits.loader(range(50), None, 8, True, seed) for seed in (1, 1, 2))
    first, second = epoch(whole), epoch(whole)
    for _ in broken:
        break
    assert torch.equal(epoch(broken), second)
    assert not torch.equal(first, second)
    assert not torch.equal(first, epoch(other))


@pytest.mark.parametrize("name", ["digits", "ionosphere", "circle", "multivariatenormal"])
def test_every_way_in_gives_the_same_values(name):
    split = samebits.load(name, "val", n_val=30)
    for batches in (split.loader(7), DataLoader(split, 7), [split.tensors("cpu")]):
        x, y = map(torch.cat, zip(*batches, strict=True))
        assert (x.dtype, len(x)) == (torch.float32, 30)
        assert torch.equal(x, split.x)
        assert torch.equal(y, split.y)


@pytest.mark.parametrize(
    "steps",
    [
        [transforms.RandomHorizontalFlip(1), transforms.ToTensor(), transforms.Normalize(0.5, 2)],
        [transforms.RandomHorizontalFlip(1), transforms.Normalize(0.5, 2)],
        [
            v2.ToImage(),
            v2.RandomHorizontalFlip(1),
            v2.ToDtype(torch.float32, True),
            v2.Normalize([0.5], [2]),
        ],
    ],
)
def test_torchvision_transforms_before_or_after_conversion(mnist, steps):
    split = samebits.load(mnist, "test", transforms.Compose(steps), lambda label: label + 100)
    expected = (torch.from_numpy(noise(20, 1, 28, 28, seed=20)).flip(3) / 255 - 0.5) / 2
    for batches in (DataLoader(split, 20), split.loader(20)):
        ((x, y),) = batches
        assert torch.equal(x, expected)
        assert torch.equal(y, split.y + 100)


def draw(_):
    return torch.tensor([torch.rand(()).item(), np.random.rand(), random.random()])


@pytest.mark.filterwarnings("ignore:.*(worker processes|fork)")
def test_random_transforms_repeat_across_runs_and_differ_across_epochs_and_workers(mnist):
    def two_epochs(**options):
        batches = DataLoader(samebits.load(mnist, "val", draw), 2, **options)
        return torch.cat([epoch(batches), epoch(batches)])

    found = two_epochs(num_workers=2)
    assert len(found.unique()) == found.numel()
    assert torch.equal(two_epochs(num_workers=2, persistent_workers=True), found)
    before = random.getstate()
    assert torch.equal(two_epochs(), found)
    assert random.getstate() == before


def test_a_transform_in_place_does_not_change_the_data():
    split = samebits.load("ionosphere", transform=lambda x: x.add_(1))
    assert torch.equal(split[0][0], split[0][0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: samebits.load("digit"), "Did you mean digits"),
        (lambda: samebits.load("digits", "valid"), "Did you mean val"),
        (lambda: samebits.load("digits", ntrain=5), "Did you mean n_train"),
        (lambda: samebits.loader([1, 2], [1]), "one length"),
        (lambda: samebits.loader([1, 2], batch_size=0), "batch_size is 0"),
        (lambda: samebits.load_model("nowhere"), "does not exist"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(SamebitsError, match=message):
        call()
