"""The error for an operation whose bits cannot be promised."""

import linecache
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType

import torch

from samebits.base.errors import SamebitsError

_MACHINERY = f"{Path(torch.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")
_OUT_OF_RANGE = "an index, a class or a divisor is out of range. A run on the CPU says which"


class UnsupportedError(Exception):
    """Raised by a rule with a reason alone. The mode turns it into a `refusal`."""


def require(holds: object, error: str | Callable[[], Exception]) -> None:
    """Raise unless all of `holds`. For a card's tensor, the card asserts it, and nothing waits."""
    if isinstance(holds, torch.Tensor):
        try:
            # Unlike `bool`, a replay can repeat this.
            return torch._assert_async(
                holds.all(), error if isinstance(error, str) else _OUT_OF_RANGE
            )
        except RuntimeError:
            if holds.is_cuda:
                raise
            holds = False
    if not holds:
        raise RuntimeError(error) if isinstance(error, str) else error()


def refusal(operation: str, reason: object) -> SamebitsError:
    """Return an error that names `operation`, the user's line, and any library's line between."""
    frames = list(users_frames(sys._getframe()))
    own = [frame for frame in frames if not frame.f_code.co_filename.startswith(_LIBRARIES)]
    node = torch._C._current_autograd_node()
    during = f", in the backward pass ({node.name()})" if node else ""
    lines = [f"samebits.exact refuses {operation}{during}: {reason}."]
    for frame in dict.fromkeys([*own[:1], *frames[:1]]):
        path, number = frame.f_code.co_filename, frame.f_lineno
        lines.append(f"  {path}:{number}: {linecache.getline(path, number).strip()}".rstrip(": "))
    return SamebitsError("\n".join(lines))


def users_frames(frame: FrameType) -> Iterator[FrameType]:
    """Yield the `walk_frames` outside torch and samebits."""
    return (f for f in walk_frames(frame) if not f.f_code.co_filename.startswith(_MACHINERY))


def walk_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield `frame`, and then the frames that led to it."""
    while frame is not None:
        yield frame
        frame = frame.f_back
