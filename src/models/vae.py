"""The convolutional beta-VAE of Higgins et al. (2017) and Burgess et al. (2018)."""

import math

import torch
from torch import Tensor, nn

TASK = "reconstruct"


class VAE(nn.Module):
    def __init__(self, inputs: tuple[int, ...], codes: int, width: int, hidden: int) -> None:
        super().__init__()
        self.height, self.width = sides = inputs[1:]
        channels = [inputs[0]]
        while len(channels) == 1 or max(sides) > 4:
            sides = tuple((side + 1) // 2 for side in sides)
            channels.append(width if len(channels) < 3 else 2 * width)
        halvings, smallest = len(channels) - 1, (channels[-1], *sides)
        margins = (0, (sides[1] << halvings) - self.width, 0, (sides[0] << halvings) - self.height)
        self.encoder, self.decoder = nn.Sequential(nn.ZeroPad2d(margins)), nn.Sequential()
        self.decoder.extend([nn.Linear(codes, hidden), nn.ReLU()])
        self.decoder.extend([nn.Linear(hidden, math.prod(smallest)), nn.Unflatten(1, smallest)])
        for k in range(halvings):
            self.encoder.extend([nn.Conv2d(channels[k], channels[k + 1], 4, 2, 1), nn.ReLU()])
            up = nn.ConvTranspose2d(channels[-k - 1], channels[-k - 2], 4, 2, 1)
            self.decoder.extend([nn.ReLU(), up])
        self.encoder.extend([nn.Flatten(), nn.Linear(math.prod(smallest), hidden), nn.ReLU()])
        self.encoder.append(nn.Linear(hidden, 2 * codes))

    def logits(self, codes: Tensor) -> Tensor:
        return self.decoder(codes)[:, :, : self.height, : self.width]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        mean, log_variance = self.encoder(x).chunk(2, 1)
        noise = torch.randn_like(mean) * (log_variance / 2).exp() if self.training else 0
        logits = self.logits(mean + noise)
        return logits.sigmoid(), logits, mean, log_variance


def build(
    inputs: tuple[int, ...], outputs: int, *, codes: int = 10, width: int = 32, hidden: int = 256
) -> nn.Module:
    if len(inputs) != 3 or outputs != math.prod(inputs):
        raise ValueError("vae needs images, and train.task=reconstruct")
    return VAE(inputs, codes, width, hidden)


def loss(outputs: tuple[Tensor, ...], targets: Tensor, *, beta: float = 1.0) -> dict[str, Tensor]:
    """For each image, in nats: the error of its pixels, and `beta` times its codes' divergence."""
    _, logits, mean, log_variance = outputs
    if ((targets < 0) | (targets > 1)).any():
        raise ValueError("vae needs pixels from 0 to 1. Set filter.normalize=none")
    error = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    divergence = (mean.square() + log_variance.exp() - log_variance - 1) / 2
    reconstruction, kl = error.sum((1, 2, 3)), divergence.sum(1)
    return {
        "loss": reconstruction + beta * kl,
        "reconstruction": reconstruction,
        "kl": kl,
        # The codes that vary from image to image (Burda et al., 2016). A collapsed VAE has none.
        "active_units": (mean.detach().var(0, correction=0) > 0.01).sum(),
    }


def optimizer(model: VAE, *, lr: float = 1e-3) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr)


def encode(model: VAE, inputs: Tensor) -> Tensor:
    return model.encoder(inputs).chunk(2, 1)[0]


def decode(model: VAE, codes: Tensor) -> Tensor:
    return model.logits(codes).sigmoid()
