"""Which block of `exact` a thread is in."""

import threading
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


@dataclass(eq=False)
class Block:
    generator: torch.Generator
    is_open: bool = True
    # For dataloader.py: users' generators for which the block's stands in, and for each kind of
    # pass that draws nothing, how many there have been since the last draw.
    replaced: tuple[torch.Generator, ...] = ()
    passes: Counter[int] = field(default_factory=Counter)
    # For generator.py: whether it has drawn since it was seeded or restored, and any call since
    # then that was meant to move a card's generator alone.
    has_drawn: bool = False
    card_call: str = ""


@dataclass(eq=False)
class Scope:
    """One thread's blocks: its own, innermost last, and those of the thread that started it."""

    own: list[Block] = field(default_factory=list)
    starter: "Thread | None" = None
    inherited: Block | None = None  # the starter's outermost block, at the start
    modes: ExitStack = field(default_factory=ExitStack)  # closed, it takes them off the thread

    @property
    def outermost(self) -> Block | None:
        if self.own:
            return self.own[0]
        if self.inherited and self.inherited.is_open:
            return self.inherited
        # A pool's threads outlive the block in which they started, and serve the next.
        above = self.starter and self.starter.scope
        return above.outermost if above else None


@dataclass(eq=False)
class Thread:
    """The part of a thread's state that other threads may read."""

    scope: Scope | None = None  # set while the modes are on its stacks


class _Local(threading.local):
    nodes: tuple[range, ...] = ()  # autograd's numbers for those made in the last few blocks
    unstepped: frozenset[int] = frozenset()  # the leaves of a backward pass, until a step

    recorder: Any = None  # replay's, while it records a step

    def __init__(self) -> None:
        self.shared = Thread()


THREAD = _Local()


def open_block() -> Block | None:
    """Return the outermost open block that covers this thread."""
    return scope.outermost if (scope := THREAD.shared.scope) else None


def innermost_own_block() -> Block | None:
    """Return the innermost block that this very thread has opened."""
    return scope.own[-1] if (scope := THREAD.shared.scope) and scope.own else None


def is_tracing() -> bool:
    """Return whether tensors have no values, as within torch.export. The mode then stands aside."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


class DispatchMode(TorchDispatchMode):
    """A mode whose first operation does not import torch._dynamo, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False
