"""Tell rising from falling chirps in noise, from their log spectrograms."""

from pathlib import Path

import torch
from torch import nn

RATE = 4000
torch.manual_seed(0)
labels, seconds = torch.randint(2, (96,)), torch.arange(RATE) / RATE
start, slope = 600 + 600 * torch.rand(96, 1), (2 * labels[:, None] - 1) * 250
sounds = torch.sin(2 * torch.pi * (start + slope * seconds) * seconds) + torch.randn(96, RATE)


def features(batch):
    spectra = torch.stft(batch, 200, 100, window=torch.hann_window(200), return_complex=True)
    return (spectra.abs() ** 2).clamp(min=1e-10).log10().unsqueeze(1)


model = nn.Sequential(
    *(nn.BatchNorm2d(1), nn.Conv2d(1, 8, 7, 2), nn.GELU(), nn.Conv2d(8, 16, 5, 2), nn.GELU()),
    *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, 2)),
)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(6):
    for rows in torch.randperm(96).split(16):
        loss = nn.functional.cross_entropy(model(features(sounds[rows])), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

Path("out").mkdir(exist_ok=True)
torch.save(model.state_dict(), "out/chirps.pt")
print(f"loss {loss.item():.6f}")
