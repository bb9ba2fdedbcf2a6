"""`train.shards`: a batch is cut into parts, which any number of processes can share."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from samebits.base import streams
from samebits.base.errors import SamebitsError
from samebits.nn.architecture import Architecture
from samebits.nn.losses import MOST_TERMS
from samebits.pipeline.train.group import Group
from samebits.pipeline.train.optimizers import Optimizer, round_to_float32
from samebits.pipeline.train.user_optimizer import Gradients

Scores = TypeVar("Scores")


class Shards:
    def __init__(
        self, architecture: Architecture, model: nn.Module, optimizer: Optimizer, group: Group
    ) -> None:
        self._count, self._batch_size = (architecture.settings[k] for k in ("shards", "batch_size"))
        self._model, self._file, self._group = model, architecture.code.shown, group
        self._parameters, self._buffer_memory = optimizer.parameters, dict[str, Tensor]()
        self._weights = [optimizer.weights]
        self._weights += [p for p in self._model.parameters() if not p.requires_grad]

    def average_gradients(
        self, of_part: Callable[..., Gradients], key: int, *batch: Tensor
    ) -> Gradients:
        """Return the mean of `of_part` over the parts of `batch`, each with a key of its own."""
        parameters, rows = self._parameters, len(batch[0])
        # As with a last batch, no part is left with one row unless full batches have such parts.
        least = min(2, self._batch_size // self._count)
        count = max(1, min(self._count, rows // least))
        parts = list(zip(*(tensor.tensor_split(count) for tensor in batch), strict=True))
        before = {name: values.clone() for name, values in self._model.named_buffers()}
        averaged = [name for name, values in before.items() if values.dtype == torch.float32]
        held = [x.detach().clone() for x in self._weights if self._group.size > 1]
        sizes = [p.numel() for p in parameters] + [2 * before[n].numel() for n in averaged]
        sizes += [MOST_TERMS, len(parameters)]
        like, first = self._weights[0].new_empty(()).expand(sum(sizes)), dict[str, Tensor]()

        def part_vector(part: int) -> Tensor:
            """Pack gradients, buffers and where they changed, the loss, and what it reached."""
            self._set_buffers(before)
            loss, gradients = of_part(streams.key(key, "shard", part), *parts[part])
            after = self._buffers(before)
            if not part:
                first.update({n: b.cpu().clone() for n, b in after.items() if n not in averaged})
            pairs = zip(gradients, parameters, strict=True)
            pieces = [
                *(torch.zeros_like(p) if g is None else g for g, p in pairs),
                *(torch.stack([after[n], (after[n] != before[n]).float()]) for n in averaged),
                functional.pad(loss.float(), (0, MOST_TERMS - len(loss))),
                like.new_tensor([gradient is not None for gradient in gradients]),
            ]
            vector = torch.cat([piece.reshape(-1) for piece in pieces])
            return vector.mul_(round_to_float32(len(parts[part][0]) / rows))

        *pieces, loss, reached = self._group.ordered_sum(count, part_vector, like).split(sizes)
        moved = {}
        for name, piece in zip(averaged, pieces[len(parameters) :], strict=True):
            mean, changed = piece.view(2, *before[name].shape)
            moved[name] = mean.where(changed > 0, before[name])  # a mean would round a constant
        self._set_buffers(
            moved | (self._group.broadcast(first) if len(moved) < len(before) else {})
        )
        if not all(map(_is_same, held, self._weights)):
            raise self._needs_one_process("changes its own parameters in `forward` or `loss`")
        found = zip(parameters, pieces, reached.tolist(), strict=False)
        gradients = [piece.view_as(p) if share else None for p, piece, share in found]
        return loss.clone(), gradients

    def gather_scores(self, scored: list[Scores], is_resumable: bool, digest: str) -> list[Scores]:
        """Return the scores of all validation batches, which the processes have taken in turn."""
        found, size = self._group.gather((scored, is_resumable, digest)), self._group.size
        each, are_resumable, digests = zip(*found, strict=True)
        if not all(are_resumable):
            raise self._needs_one_process("keeps a counter or a cache outside its buffers")
        if len(set(digests)) > 1:
            raise self._needs_one_process("has other weights or buffers in each process")
        return [each[k % size][k // size] for k in range(sum(map(len, each)))]

    def _buffers(self, like: dict[str, Tensor]) -> dict[str, Tensor]:
        now = {name: values.detach() for name, values in self._model.named_buffers()}
        if [(n, b.shape, b.dtype) for n, b in now.items()] != [
            (n, b.shape, b.dtype) for n, b in like.items()
        ]:
            raise SamebitsError(
                f"the model in {self._file} adds or reshapes a buffer while it trains, so "
                "its shards cannot be combined. Settle its buffers in `build`."
            )
        return now

    def _set_buffers(self, values: dict[str, Tensor]) -> None:
        """Copy `values` into the buffers, whose memory stays in one place for a replay."""
        for name, buffer in self._model.named_buffers():
            if name not in self._buffer_memory:
                self._buffer_memory[name] = torch.empty_like(values[name], device=buffer.device)
            buffer.data = self._buffer_memory[name].copy_(values[name])

    def _needs_one_process(self, fault: str) -> SamebitsError:
        return SamebitsError(
            f"the model in {self._file} {fault}, so its result would depend on the number of "
            "processes. Change that, or train it on one."
        )


def _is_same(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first, second) or not first.isfinite().all()  # the loop reports a NaN
