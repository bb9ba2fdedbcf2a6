"""A pretrained backbone with a new head. First `pip install timm`, and `samebits pin finetune`."""

import math

import timm
import torch
from torch import Tensor, nn
from torchvision.transforms import v2


class FineTuned(nn.Module):
    def __init__(self, name: str, outputs: int, pretrained: bool) -> None:
        super().__init__()
        self.backbone = timm.create_model(name, pretrained=pretrained, num_classes=0)
        config = self.backbone.pretrained_cfg
        self.normalize = v2.Normalize(config["mean"], config["std"])
        with torch.no_grad():
            features = self.backbone.eval()(torch.zeros(1, *config["input_size"])).shape[1]
        self.head = nn.Linear(features, outputs)

    def features(self, x: Tensor) -> Tensor:
        if ((x < 0) | (x > 1.001)).any():
            raise ValueError("finetune needs pixels from 0 to 1. Set filter.normalize=none")
        return self.backbone(self.normalize(x.expand(-1, 3, -1, -1)))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


def build(
    inputs: tuple[int, ...],
    outputs: int,
    *,
    backbone: str = "resnet18.a1_in1k",
    freeze: bool = False,
    pretrained: bool = True,
) -> nn.Module:
    """`backbone` is a name of timm's. With `freeze`, only the head is trained."""
    if len(inputs) != 3 or inputs[0] not in (1, 3):
        raise ValueError(f"finetune needs grey or RGB images, not rows of shape {inputs}")
    model = FineTuned(backbone, outputs, pretrained)
    model.backbone.requires_grad_(not freeze)
    return model


def optimizer(
    model: FineTuned, *, lr: float = 3e-3, weight_decay: float = 0.01, pretrained: bool = True
) -> torch.optim.Optimizer:
    """A pretrained backbone learns at a tenth of the head's rate."""
    head, backbone = model.head.parameters(), model.backbone.parameters()
    groups = [{"params": head}, {"params": backbone, "lr": lr / 10 if pretrained else lr}]
    return torch.optim.AdamW(groups, lr, weight_decay=weight_decay)


def schedule(step: int, steps: int) -> float:
    """A warm-up over a tenth of the run, and a cosine."""
    return min(1, 10 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2


def augment(inputs: Tensor, *, flip: float = 0.5) -> Tensor:
    """An image at a time, since a transform draws once for all that it is given."""
    crop = v2.RandomResizedCrop(inputs.shape[2:], scale=(0.6, 1))
    transform = v2.Compose([crop, v2.RandomHorizontalFlip(flip)])
    return torch.stack([transform(image) for image in inputs])


def encode(model: FineTuned, inputs: Tensor) -> Tensor:
    return model.features(inputs)
