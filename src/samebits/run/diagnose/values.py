"""Samples of a value, to compare: its arrays, frames, sparse matrices, tensors and numbers."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

# A number, a text, or an array's type, shape, checksum and the bytes of some of its values
Sample = Any

_ATOMS = (float, int, bool, str, bytes, complex)
_DEEPEST, _MOST_ITEMS, _MOST_BYTES = 6, 2000, 1 << 28
_OPENED = ("sklearn", "scipy", "types")  # other libraries' objects hold queues, ids and clocks
_FRAMES = ("pandas", "polars", "pyarrow")


def leaves(value: Any, at: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield arrays and atoms, with their paths within `value`."""
    kind = type(value)
    library = str(kind.__module__).partition(".")[0]
    if kind in _ATOMS:
        yield at, value
    elif depth == _DEEPEST or isinstance(value, np.memmap | type):
        return
    elif isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject:
            yield from leaves(value.ravel().tolist(), at, depth + 1)
        else:
            yield at, np.asarray(value)
    elif library == "torch" and kind.__name__ in ("Tensor", "Parameter"):
        yield at, _tensor_to_array(value)
    elif library == "PIL" and kind.__name__ == "Image":  # and not one that has yet to be read
        yield at, np.asarray(value)
    elif isinstance(value, list | tuple) and value and {*map(type, value)} in ({float}, {int}):
        yield from leaves(np.array(value) if abs(max(value)) < 2**63 else None, at, depth)
    else:
        for key, item in itertools.islice(_items(value, library), _MOST_ITEMS):
            yield from leaves(item, f"{at}{key}", depth + 1)


def _items(value: Any, library: str) -> Iterator[tuple[str, Any]]:
    name = type(value).__name__
    if isinstance(value, dict) or (isinstance(value, Mapping) and library == "collections"):
        items = enumerate(value.items())
        yield from ((f"[{key if type(key) is str else n!r}]", x) for n, (key, x) in items)
    elif isinstance(value, list | tuple):
        yield from ((f"[{n}]", item) for n, item in enumerate(value))
    elif library in _FRAMES and name in ("DataFrame", "Series", "Index"):
        if library == "pandas" and name != "Index":
            yield ".index", value.index.to_numpy()
        if name != "DataFrame":
            yield "", value.to_numpy()
            return
        columns = value.items() if library == "pandas" else value.to_dict().items()
        yield from ((f"[{key!r}]", column.to_numpy()) for key, column in columns)
    elif library in _OPENED or dataclasses.is_dataclass(value):
        yield from ((f".{key}", item) for key, item in getattr(value, "__dict__", {}).items())


def _tensor_to_array(x: Any) -> np.ndarray:
    import torch

    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        x = x.detach() if x.layout is torch.strided else x.detach().to_sparse_coo()._values()
        x = _thin_out(x).to("cpu", copy=True)  # `numpy` would forbid the original to grow
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)


def _thin_out(x: Any) -> Any:
    return x[:: -(-x.nbytes // _MOST_BYTES)] if x.nbytes > _MOST_BYTES else x


def sample_array(array: np.ndarray, most: int) -> Sample:
    """Return an array's type, shape, checksum and up to `most` of its values, evenly spaced."""
    flat = np.ascontiguousarray(_thin_out(array)).reshape(-1)
    if flat.dtype.kind == "f" and (is_nan := np.isnan(flat)).any():
        flat = np.where(is_nan, flat.dtype.type("nan"), flat)
    sample = flat[:: -(-len(flat) // most) | 1]
    return array.dtype.str, array.shape, zlib.crc32(flat.view("u1").data), sample.tobytes()


def is_significant(value: Sample) -> bool:
    """Return whether it counts. A lone whole number or text may be a port, an id or a name."""
    return isinstance(value, float | complex | tuple)


def describe_gap(here: Sample, there: Sample) -> str:
    if type(here) is not tuple or type(there) is not tuple:
        by = f", by {abs(here - there):.2g}" if type(here) is type(there) is float else ""
        return f"it is {here!r:.60} here, and {there!r:.60} there{by}"
    if here[:2] != there[:2]:
        return "it is {} {} here, and {} {} there".format(*here[:2], *there[:2])
    a, b = (np.frombuffer(x[3], x[0]) for x in (here, there))
    count, is_other = int(np.prod(here[1])), (a != b) & ((a == a) | (b == b))
    if not is_other.any():
        return f"a few of its {count:,} values differ, if only in a zero's sign"
    noun = "values" if len(a) == count else "sampled values"
    share = f"{is_other.sum():,} of {len(a):,} {noun}"
    if a.dtype.kind not in "biufc":
        return f"{share} differ"
    gap = np.abs(a[is_other].astype(complex) - b[is_other]).max()
    return f"{share} differ, by up to {gap:.2g}; the largest is {np.nanmax(np.abs(a)):.3g}"
