"""Models of the kinds and sizes that researchers train, each with a batch and a loss."""

import runpy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import REPOSITORY


class Workload(NamedTuple):
    model: nn.Module
    loss: Callable[[], Tensor]
    steps: int = 1  # that take a second or less


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.norm, self.inner = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.outer = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), widen, nn.GELU(), narrow, nn.Dropout(dropout))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.inner(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, None, self.dropout, is_causal=True)
        x = x + self.outer(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def gpt(layers: int = 4, width: int = 384, length: int = 256, dropout: float = 0.0) -> Workload:
    words = 4096
    blocks = [Block(width, width // 64, dropout) for _ in range(layers)]
    model = nn.Sequential(
        nn.Embedding(words, width), *blocks, nn.LayerNorm(width), nn.Linear(width, words)
    )
    x, y = torch.randint(words, (2, 2048 // length, length))
    return Workload(model, lambda: functional.cross_entropy(model(x).flatten(0, 1), y.flatten()))


def classifier(build: Callable[[], nn.Module], *shape: int, steps: int = 1) -> Workload:
    model, x, y = build(), torch.randn(shape), torch.randint(10, shape[:1])
    return Workload(model, lambda: functional.cross_entropy(model(x), y), steps)


def vit() -> nn.Module:
    model = torchvision.models.VisionTransformer(224, 16, 12, 3, 192, 768)
    nn.init.normal_(model.heads.head.weight, std=0.02)  # its zeros would make all gradients zero
    return model


def example(name: str) -> nn.Module:
    build = runpy.run_path(str(REPOSITORY / "src" / "models" / f"{name}.py"))["build"]
    return build((1, 28, 28), 10)


def distilgpt2() -> Workload:
    from transformers import AutoModelForCausalLM

    model: Any = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    x = torch.randint(model.config.vocab_size, (4, 128))
    return Workload(model.train(), lambda: model(x, labels=x).loss)


MID_SIZED: dict[str, Callable[[], Workload]] = {
    "gpt": gpt,
    "resnet18": partial(classifier, torchvision.models.resnet18, 32, 3, 128, 128),
    "vit": partial(classifier, vit, 16, 3, 224, 224),
    "mobilenet_v2": partial(classifier, torchvision.models.mobilenet_v2, 32, 3, 128, 128),
}
EXAMPLES: dict[str, Callable[[], Workload]] = {
    name: partial(classifier, partial(example, name), 128, 1, 28, 28, steps=steps)
    for name, steps in {"cnn": 20, "transformer": 20, "resmlp": 40, "resnet": 1}.items()
}
PRETRAINED: dict[str, Callable[[], Workload]] = {"distilgpt2": distilgpt2}  # needs transformers
