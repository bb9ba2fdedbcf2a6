"""`train.shards`: a batch is cut into parts, which any number of processes can share."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from samebits.arithmetic.portable import streams
from samebits.base.errors import SamebitsError
from samebits.mlp.optimizers import single
from samebits.mode import digest
from samebits.nn.batches import Batch
from samebits.train.file_trainer import FileTrainer
from samebits.train.group import Group
from samebits.train.own_optimizer import Gradients


class ShardedTrainer(FileTrainer):
    def __init__(self, *arguments: Any, group: Group) -> None:
        super().__init__(*arguments)
        self._group, self._shards = group, int(self.architecture.settings["shards"])
        self._frozen = [p for p in self.model.parameters() if not p.requires_grad]

    def gradients(self, x: Tensor, y: Tensor) -> Gradients:
        # As with a last batch, no part is left with one row unless full batches have such parts.
        least = min(2, self.recipe.batch_size // self._shards)
        count = max(1, min(self._shards, len(x) // least))
        parts = list(zip(x.tensor_split(count), y.tensor_split(count), strict=True))
        stream, before = self._stream, {n: b.clone() for n, b in self.model.named_buffers()}
        averaged = [name for name, values in before.items() if values.dtype == torch.float32]
        held = [p.detach().clone() for p in (self.weights, *self._frozen) if self._group.size > 1]
        sizes = [p.numel() for p in self.parameters] + [2 * before[n].numel() for n in averaged]
        sizes += [1, len(self.parameters)]
        like, first = self.weights.new_empty(()).expand(sum(sizes)), dict[str, Tensor]()

        def term(part: int) -> Tensor:
            """One vector: gradients, buffers and where they changed, the loss, what it reached."""
            self._set_buffers(before)
            self._stream = streams.key(stream, "shard", part)
            loss, gradients = FileTrainer.gradients(self, *(t.clone() for t in parts[part]))
            after = self._buffers(before)
            if not part:
                first.update({n: b.cpu().clone() for n, b in after.items() if n not in averaged})
            pairs = zip(gradients, self.parameters, strict=True)
            pieces = [
                *(torch.zeros_like(p) if g is None else g for g, p in pairs),
                *(torch.stack([after[n], (after[n] != before[n]).float()]) for n in averaged),
                loss.float(),
                like.new_tensor([gradient is not None for gradient in gradients]),
            ]
            vector = torch.cat([piece.reshape(-1) for piece in pieces])
            return vector.mul_(single(len(parts[part][0]) / len(x)))

        *pieces, loss, reached = self._group.total(count, term, like).split(sizes)
        self._stream = stream
        moved = {}
        for name, piece in zip(averaged, pieces[len(self.parameters) :], strict=True):
            mean, changed = piece.view(2, *before[name].shape)
            moved[name] = mean.where(changed > 0, before[name])  # a mean would round a constant
        self._set_buffers(
            moved | (self._group.broadcast(first) if len(moved) < len(before) else {})
        )
        if not all(map(_is_same, held, (self.weights, *self._frozen))):
            raise self._needs_one_process("changes its own parameters in `forward` or `loss`")
        found: list[Tensor | None] = []
        for name, p, piece, share in zip(
            self._names, self.parameters, pieces, reached.tolist(), strict=False
        ):
            found.append(piece.view_as(p) if share else None)
            if share:
                self._unreached.pop(name, None)
        return loss[0], found

    def _buffers(self, like: dict[str, Tensor]) -> dict[str, Tensor]:
        now = {name: values.detach() for name, values in self.model.named_buffers()}
        if [(n, b.shape, b.dtype) for n, b in now.items()] != [
            (n, b.shape, b.dtype) for n, b in like.items()
        ]:
            raise SamebitsError(
                f"the model in {self._code.shown} adds or reshapes a buffer while it trains, so "
                "its shards cannot be combined. Settle its buffers in `build`."
            )
        return now

    def _set_buffers(self, values: dict[str, Tensor]) -> None:
        for name, buffer in self.model.named_buffers():
            buffer.data = values[name].to(buffer.device, copy=True)

    def validate_batches(self, batches: Iterable[Batch]) -> list[dict[str, Tensor]]:
        rank, size = self._group.rank, self._group.size
        own = super().validate_batches(islice(batches, rank, None, size))
        if size == 1:
            return own
        scored = [{name: values.cpu() for name, values in batch.items()} for batch in own]
        found = self._group.gather((scored, self.resumable, digest(self.state())))
        each, can_resume, digests = zip(*found, strict=True)
        if not all(can_resume):
            raise self._needs_one_process("keeps a counter or a cache outside its buffers")
        if len(set(digests)) > 1:
            raise self._needs_one_process("has other weights or buffers in each process")
        return [each[k % size][k // size] for k in range(sum(map(len, each)))]

    def _needs_one_process(self, fault: str) -> SamebitsError:
        return SamebitsError(
            f"the model in {self._code.shown} {fault}, so its result would depend on the number of "
            "processes. Change that, or train it on one."
        )


def _is_same(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first, second) or not first.isfinite().all()  # the loop reports a NaN
