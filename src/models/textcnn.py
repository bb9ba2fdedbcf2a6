"""Kim's (2014) classifier of token ids: an embedding, convolutions, and each one's maximum."""

import torch
from torch import Tensor, nn


class TextCNN(nn.Module):
    def __init__(self, vocabulary: int, outputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.windows = nn.ModuleList(nn.Conv1d(width, width, k, padding=k // 2) for k in (1, 3, 5))
        self.head = nn.Sequential(nn.ReLU(), nn.Dropout(dropout), nn.Linear(3 * width, outputs))

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embedding(ids).transpose(1, 2)
        return self.head(torch.cat([window(x).amax(2) for window in self.windows], 1))


def build(
    inputs: tuple[int, ...],
    outputs: int,
    *,
    vocabulary: int = 0,
    width: int = 64,
    dropout: float = 0.3,
) -> nn.Module:
    if not vocabulary:
        raise ValueError("textcnn needs token ids: see `samebits add --tokens`")
    return TextCNN(vocabulary, outputs, width, dropout)
