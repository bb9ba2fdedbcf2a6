"""Which block of `exact` a thread is in."""

import threading
from dataclasses import dataclass, field

import torch


@dataclass(eq=False)
class Block:
    generator: torch.Generator
    is_open: bool = True


@dataclass(eq=False)
class Scope:
    """One thread's blocks: its own, innermost last, and the one in which it was started."""

    own: list[Block] = field(default_factory=list)
    inherited: Block | None = None

    @property
    def outermost(self) -> Block | None:
        if self.own:
            return self.own[0]
        return self.inherited if self.inherited and self.inherited.is_open else None


class _Local(threading.local):
    scope: Scope | None = None  # set while the modes are on this thread's stacks
    nodes: tuple[range, ...] = ()  # autograd's numbers for those made in the last few blocks


THREAD = _Local()


def open_block() -> Block | None:
    """The outermost open block that covers this thread."""
    return THREAD.scope.outermost if THREAD.scope else None


def own_generator() -> torch.Generator | None:
    """The generator of the innermost block that this very thread has opened."""
    return THREAD.scope.own[-1].generator if THREAD.scope and THREAD.scope.own else None
