"""Which block of `exact` a thread is in."""

import threading
from collections import Counter
from dataclasses import dataclass, field

import torch


@dataclass(eq=False)
class Block:
    generator: torch.Generator
    edition: int = 1
    is_open: bool = True
    # For loading.py: a user's generator for which the block's stands in, and a count of passes.
    replaced: torch.Generator | None = None
    passes: Counter[str] = field(default_factory=Counter)
    state_at_passes: str = ""


@dataclass(eq=False)
class Scope:
    """One thread's blocks: its own, innermost last, and the one in which it was started."""

    own: list[Block] = field(default_factory=list)
    inherited: Block | None = None
    inherited_edition: int = 1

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


def edition() -> int:
    """That of the innermost block around this thread. Outside any, the rules' own is 1."""
    if (scope := THREAD.scope) is None:
        return 1
    return scope.own[-1].edition if scope.own else scope.inherited_edition


def own_block() -> Block | None:
    """The innermost block that this very thread has opened."""
    return THREAD.scope.own[-1] if THREAD.scope and THREAD.scope.own else None
