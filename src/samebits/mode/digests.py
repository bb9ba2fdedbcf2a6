"""A fingerprint of a model's or a tensor's values."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from samebits.base.errors import SamebitsError
from samebits.base.portable import canonical

_PIECE = 1 << 16  # values, which then stay in the processor's cache


def digest(obj: nn.Module | Mapping[Any, Any] | Tensor | np.ndarray) -> str:
    """Return the SHA-256, in hex, of a module, a state dict, a tensor or an array.

    It covers names, types, shapes and values. A module has the digest of its `state_dict()`,
    which holds its buffers too. Device, strides, the order of names, the sign of a zero and the
    payload of a NaN do not count. `torch.compile` and `DistributedDataParallel` change the names:
    the model's own digest is that of their `_orig_mod` and `module`.

    Args:
        obj: A module, a tensor, or a state dict, which may be nested like an optimizer's. A numpy
            array has the digest of the tensor with its type and values.
    """
    found = hashlib.sha256()
    state = obj.state_dict() if isinstance(obj, nn.Module) else obj
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        for path, value in _walk_leaves(state, ()):
            if isinstance(value, Tensor):
                found.update(json.dumps([path, str(value.dtype), value.shape]).encode())
                for piece in _canonical_bytes(value):
                    found.update(piece)
            else:
                found.update(json.dumps([path, value]).encode())
    return found.hexdigest()


def _walk_leaves(value: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], object]]:
    if isinstance(value, Mapping):
        for name in sorted(value, key=str):
            yield from _walk_leaves(value[name], (*path, str(name)))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _walk_leaves(item, (*path, str(index)))
    elif (
        isinstance(value, np.ndarray | np.number)
        and value.dtype.char in "?bBhHiIlLqQefdFD"
        and not np.ma.isMA(value)
        and not (path and isinstance(value, float))
    ):
        yield path, torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C"))
    elif isinstance(value, Tensor) or (path and isinstance(value, str | int | float | None)):
        yield path, value
    else:
        where = f" at {'.'.join(path)}" if path else ""
        of = f" of {value.dtype}" if isinstance(value, np.ndarray) else ""
        raise SamebitsError(
            f"digest takes a module, a state dict, a tensor or an array of numbers, not "
            f"{type(value).__name__}{of}{where}."
        )


def _canonical_bytes(tensor: Tensor) -> Iterator[memoryview]:
    tensor = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    if tensor.is_floating_point() and tensor.dtype != torch.float64:
        tensor = tensor.float()
    values = tensor.numpy().ravel()
    for start in range(0, len(values), _PIECE):
        piece = canonical(values[start : start + _PIECE])
        yield piece.astype(piece.dtype.newbyteorder("<"), copy=False).data
