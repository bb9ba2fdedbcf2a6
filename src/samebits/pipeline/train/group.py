"""The processes that train one model together, as torchrun's variables name them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from samebits.base.errors import LostProcessError
from samebits.pipeline.train.devices import card_count, first_sentence

Value = TypeVar("Value")
Span = tuple[int, int]


@dataclass
class Group:
    rank: int = 0
    size: int = 1
    _cards: Any = None  # NCCL's group, if each process has a card of its own

    def gather(self, value: Value) -> list[Value]:
        """Return every process's `value`, in the order of their ranks."""
        found = [value] * self.size
        if self.size > 1:
            with _report_lost_process():
                dist.all_gather_object(found, value)
        return found

    def broadcast(self, value: Value) -> Value:
        """Return the first process's `value`."""
        found = [value]
        if self.size > 1:
            with _report_lost_process():
                dist.broadcast_object_list(found)
        return found[0]

    def use_cards(self, device: torch.device) -> None:
        has_own = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= card_count()
        if self.size > 1 and all(self.gather(device.type == "cuda" and has_own)):
            self._cards = dist.new_group(backend="nccl")

    def ordered_sum(self, count: int, term: Callable[[int], Tensor], like: Tensor) -> Tensor:
        """Return the sum of `count` vectors, shared out: the same for any number of processes.

        The order is that of a tree which halves the terms. A process has a run of them, and adds up
        the branches that lie within it. Each then finishes the tree for one slice of the vectors.
        """
        whole, edges = (0, count), [-(-count * rank // self.size) for rank in range(self.size + 1)]
        spans = [list(branches(whole, run)) for run in pairwise(edges)]
        own = [
            _sum_tree(span, lambda s: term(s[0]) if s[1] - s[0] == 1 else None)
            for span in spans[self.rank]
        ]
        if self.size == 1:
            return own[0]
        home, others = like.device if self._cards else "cpu", set(range(self.size)) - {self.rank}
        own = [vector.to(home) for vector in own]
        result = own[0] if own else torch.empty(len(like), device=home)
        slices, sent = result.tensor_split(self.size), [v.tensor_split(self.size) for v in own]
        mine = slices[self.rank]
        known = dict(zip(spans[self.rank], (parts[self.rank] for parts in sent), strict=True))
        known |= {span: torch.empty_like(mine) for peer in others for span in spans[peer]}
        self._exchange(
            [(peer, parts[peer]) for peer in others for parts in sent],
            [(peer, known[span]) for peer in others for span in spans[peer]],
        )
        mine.copy_(_sum_tree(whole, known.get))
        self._exchange([(peer, mine) for peer in others], [(peer, slices[peer]) for peer in others])
        return result.to(like.device)

    def _exchange(self, sent: list[tuple[int, Tensor]], received: list[tuple[int, Tensor]]) -> None:
        """An all-to-all with no copies. Between two processes, messages keep their order."""
        steps = [dist.P2POp(dist.irecv, x, peer, self._cards) for peer, x in received]
        steps += [dist.P2POp(dist.isend, x, peer, self._cards) for peer, x in sent]
        with _report_lost_process():
            for work in dist.batch_isend_irecv(steps):
                work.wait()


def branches(span: Span, run: Span) -> Iterator[Span]:
    """Yield the largest branches of the tree over `span` that lie within `run`."""
    if run[0] <= span[0] and span[1] <= run[1]:
        yield span
    elif max(span[0], run[0]) < min(span[1], run[1]):
        for half in _halves(span):
            yield from branches(half, run)


def _halves(span: Span) -> tuple[Span, Span]:
    middle = (span[0] + span[1] + 1) // 2
    return (span[0], middle), (middle, span[1])


def _sum_tree(span: Span, known: Callable[[Span], Tensor | None]) -> Tensor:
    if (found := known(span)) is not None:
        return found
    left, right = _halves(span)
    return _sum_tree(left, known).add_(_sum_tree(right, known))


@contextmanager
def join_group(device: str = "auto") -> Iterator[Group]:
    """Yield the group that torchrun has started, or one of this process alone."""
    rank, size = (int(os.environ.get(name, 0)) for name in ("RANK", "WORLD_SIZE"))
    if size < 2:
        yield Group()
        return
    if device != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % card_count())
    with _report_lost_process():
        dist.init_process_group("gloo")
    yield (group := Group(rank, size))
    group.gather(None)  # none leaves while another still reads from it
    dist.destroy_process_group()


@contextmanager
def _report_lost_process() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError) as error:
        raise LostProcessError(
            f"another process has stopped, or cannot be reached ({first_sentence(error)}). "
            "Run the same command again to resume."
        ) from None
