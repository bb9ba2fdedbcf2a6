"""numpy's sorts and partitions keep ties in their first order, and so do pandas'.

Its own order depends on the processor's vector instructions (numpy#24064).
"""

from typing import Any

import numpy as np

from samebits.base.patching import set_method

_ORIGINAL = {name: getattr(np.ndarray, name) for name in ("sort", "argsort", "partition")}


def _stable_options(kind: Any, options: dict[str, Any]) -> dict[str, Any]:
    if kind is not None:
        _ORIGINAL["sort"](np.zeros(0), kind=kind, stable=options.get("stable"))  # for its errors
    return options | {"stable": True}


def argsort(a: Any, /, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> Any:
    return _ORIGINAL["argsort"](a, axis, order=order, **_stable_options(kind, options))


def sort(a: Any, /, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> None:
    """Sort in place: stably, or the fast way where equal values cannot be told apart."""
    values = np.asarray(a)
    if a.dtype.kind in "biu" or (a.dtype.kind == "f" and not np.signbit(values[values == 0]).any()):
        _ORIGINAL["sort"](a, axis, kind, order, **options)
    else:
        _ORIGINAL["sort"](a, axis, order=order, **_stable_options(kind, options))


def _check_kth(a: Any, kth: Any, axis: Any, kind: Any) -> None:
    size = a.size if axis is None else np.size(np.atleast_1d(a), axis)
    _ORIGINAL["partition"](np.zeros(size, bool), kth, kind=kind)


def argpartition(
    a: Any, /, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Any:
    _check_kth(a, kth, axis, kind)
    return argsort(a, axis, order=order)


def partition(
    a: Any, /, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> None:
    _check_kth(a, kth, axis, kind)
    sort(a, axis, order=order)


def make_sorts_stable() -> None:
    methods: list[Any] = [argsort, sort, argpartition, partition]
    for method in methods:
        method.__doc__ = getattr(np.ndarray, method.__name__).__doc__
        set_method(np.ndarray, method.__name__, method)
