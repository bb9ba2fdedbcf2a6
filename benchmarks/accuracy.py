"""The gradients of two pretrained models against float64, in plain float32 and in the mode.

pip install transformers timm
python -m benchmarks.accuracy

A parameter's error is the norm of its gradient's error, over that of its float64 gradient.
"""

import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import timm
import torch
from sklearn.datasets import load_sample_images
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

import samebits
from benchmarks import REPOSITORY

Loss = Callable[[Any], Tensor]


def distilgpt2() -> tuple[Any, Loss]:
    name, text = "distilbert/distilgpt2", (REPOSITORY / "docs/tutorial.md").read_text()
    x = torch.tensor(AutoTokenizer.from_pretrained(name)(text).input_ids[:512]).view(4, 128)
    return AutoModelForCausalLM.from_pretrained(
        name
    ).eval(), lambda model: functional.cross_entropy(
        model(x).logits[:, :-1].flatten(0, 1), x[:, 1:].flatten()
    )


def resnet18() -> tuple[Any, Loss]:
    photos = torch.stack([torch.tensor(image) for image in load_sample_images().images])
    crops = photos.unfold(1, 160, 260).unfold(2, 160, 160).flatten(0, 2) / 64 - 2
    return timm.create_model(
        "resnet18.a1_in1k", pretrained=True
    ).train(), lambda model: functional.cross_entropy(
        model(crops.to(model.fc.weight)), torch.arange(len(crops))
    )


def gradients(model: Any, loss: Loss, mode: AbstractContextManager[Any]) -> list[Tensor]:
    with mode:
        return list(torch.autograd.grad(loss(model), list(model.parameters())))


def main() -> None:
    for load in (distilgpt2, resnet18):
        model, loss = load()
        best = gradients(model.double(), loss, nullcontext())
        for name, mode in (("plain", nullcontext()), ("exact", samebits.exact(0))):
            found = zip(gradients(model.float(), loss, mode), best, strict=True)
            errors = [float((ours - true).norm() / true.norm()) for ours, true in found]
            median, worst = statistics.median(errors), max(errors)
            print(f"{load.__name__}, {name}: median {median:.1e}, worst {worst:.1e}", flush=True)


if __name__ == "__main__":
    main()
