"""The trainer against independent implementations."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from samebits.nn.batches import shift_images
from samebits.pipeline.train.optimizers import BuiltInOptimizer
from samebits.pipeline.train.recipe import Recipe
from samebits.pipeline.train.schedules import scheduled_rate
from tests.support.training import examples, trainer


@pytest.mark.parametrize("arithmetic", ["exact", "native"])
@pytest.mark.parametrize(
    ("task", "smoothing"), [("classify", 0), ("classify", 0.2), ("regress", 0)]
)
def test_loss_and_gradients_agree_with_float64_autograd(arithmetic, task, smoothing):
    ours, data = (
        trainer(task, arithmetic=arithmetic, dropout=0, label_smoothing=smoothing),
        examples(task),
    )
    x, y = torch.from_numpy(data.x), torch.from_numpy(data.y)
    ours.model.train()
    loss, *gradients = ours._compute_gradients(0, x, y)

    wide = [p.detach().double().requires_grad_() for p in ours.parameters]
    hidden = functional.linear(functional.linear(x.double(), *wide[:2]).relu(), *wide[2:4]).relu()
    outputs = functional.linear(hidden, *wide[4:])
    assert outputs.min() < 0, "or a ReLU on the logits would go unnoticed"
    if task == "classify":
        expected = functional.cross_entropy(outputs, y, label_smoothing=smoothing)
    else:
        expected = functional.mse_loss(outputs, y.double())

    assert loss.item() == pytest.approx(expected.item(), rel=1e-6)
    for found, true in zip(gradients, torch.autograd.grad(expected, wide), strict=True):
        assert (found - true).abs().max() < 1e-5 * true.abs().max()


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_optimizers_follow_torch_optim(name):
    torch.manual_seed(0)
    ours = torch.nn.Parameter(torch.randn(5, 4))
    theirs = torch.nn.Parameter(ours.detach().double())
    recipe = Recipe(name, 0.1, 1, 1, 0.8, 0.05)
    optimizer = BuiltInOptimizer([ours], recipe)
    if name == "sgd":
        reference = torch.optim.SGD([theirs], momentum=0.8, weight_decay=0.05)
    else:
        reference = torch.optim.AdamW([theirs], betas=(0.8, 0.999), weight_decay=0.05)
    for step in range(1, 21):
        gradient = torch.randn(5, 4)
        theirs.grad, reference.param_groups[0]["lr"] = gradient.double(), 0.1 / step
        reference.step()
        optimizer.step([gradient], torch.tensor([0.1 / step, -1]))
    assert torch.allclose(ours.double(), theirs, atol=1e-5)


def test_cosine_schedule_follows_torch():
    recipe = Recipe("sgd", 0.3, 1, 7, schedule="cosine")
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 7)
    for epoch in range(7):
        assert scheduled_rate(recipe, epoch) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def test_shift_moves_whole_images_evenly_over_its_range():
    images = torch.zeros(900, 2, 7, 9)
    images[:, :, 3, 4] = 1
    moved, again = shift_images(torch.stack([images] * 2), 1, 0, 7)
    assert torch.equal(moved[:, 0], moved[:, 1]) and not torch.equal(moved, again)
    assert torch.equal(again, shift_images(images[None], 1, 0, 8)[0])
    places, counts = np.unique(moved[:, 0].nonzero()[:, 1:], axis=0, return_counts=True)
    assert places.tolist() == [[y, x] for y in (2, 3, 4) for x in (3, 4, 5)]
    assert counts.sum() == 900
    assert counts.min() > 70
