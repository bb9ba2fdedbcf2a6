"""A small GPT on the Zen of Python, with mixed precision, as such loops are usually written."""

import codecs
import contextlib
import io
import math
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

with contextlib.redirect_stdout(io.StringIO()):
    import this

LENGTH, WIDTH, HEADS, STEPS = 32, 64, 4, 40
device = "cuda" if torch.cuda.is_available() else "cpu"
text = codecs.decode(this.s, "rot13")
letters = list(set(text))
data = torch.tensor([letters.index(letter) for letter in text], device=device)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.outer = nn.Linear(WIDTH, WIDTH)
        widen, narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), widen, nn.GELU(), narrow, nn.Dropout(0.1))

    def forward(self, x):
        q, k, v = self.inner(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        angles = torch.outer(torch.arange(x.size(1)), 1e4 ** -torch.linspace(0, 1, q.size(3) // 2))
        turns = torch.polar(torch.ones_like(angles), angles).to(device)
        q, k = (torch.view_as_complex(y.float().unflatten(3, (-1, 2))) * turns for y in (q, k))
        q, k = (torch.view_as_real(y).flatten(3).type_as(v) for y in (q, k))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.outer(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


torch.manual_seed(0)
embed, head = nn.Embedding(len(letters), WIDTH), nn.Linear(WIDTH, len(letters))
model = nn.Sequential(embed, Block(), Block(), nn.LayerNorm(WIDTH), head).to(device)
optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(device)
random = np.random.default_rng(0)
for step in range(STEPS):
    optimizer.param_groups[0]["lr"] = 3e-3 * (1 + math.cos(math.pi * step / STEPS)) / 2
    rows = torch.stack(
        [data[i : i + LENGTH + 1] for i in random.integers(len(data) - LENGTH, size=8)]
    )
    with torch.autocast(device, torch.bfloat16):
        loss = functional.cross_entropy(model(rows[:, :-1]).mT, rows[:, 1:])
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()

Path("out").mkdir(exist_ok=True)
torch.save(model.cpu().state_dict(), "out/gpt.pt")
print(f"loss {loss.item():.6f}")
