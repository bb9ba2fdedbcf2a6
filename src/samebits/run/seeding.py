"""Seed `random`, numpy and torch's own generators, where they would ask the system for a seed."""

import itertools
import os
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from samebits.base import streams
from samebits.base.patching import when_imported, wrap

_MACHINERY = ("random", "numpy", "samebits", "subprocess")


@dataclass
class _Seeds:
    """Counted for each function that asks, so that no library's own need moves the script's."""

    seed: int
    asked: Counter[str] = field(default_factory=Counter)


_current = _Seeds(0)


def derive_seed(seed: int, *purpose: str | int) -> int:
    return streams.key(seed, *purpose) % 2**63


def _calling_function() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _MACHINERY:
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "").replace("__mp_main__", "__main__")
    return f"{module} {frame.f_code.co_name}"


def next_seed(*purpose: str) -> int:
    _current.asked[asker := " ".join([_calling_function(), *purpose])] += 1
    return derive_seed(_current.seed, asker, _current.asked[asker])


def _reseed(seed: int) -> None:
    global _current
    _current = _Seeds(seed)
    random.seed(seed)
    np.random.seed(seed if 0 <= seed < 2**32 else divmod(seed % 2**64, 2**32))


def _seed_numba(seed: int, helpers: Any) -> None:
    """Seed its generators for `np.random` and for `random`, in compiled functions."""
    for name in ("np", "py"):
        state = getattr(helpers, f"rnd_get_{name}_state_ptr")()
        helpers.rnd_seed(state, derive_seed(seed, "numba", name) % 2**32)


_LIBRARIES: dict[str, Callable[[int, Any], None]] = {
    "numba._helperlib": _seed_numba,
    "polars": lambda seed, polars: polars.set_random_seed(derive_seed(seed, "polars")),
}


def _seed_libraries(seed: int) -> None:
    for name, start in _LIBRARIES.items():
        if module := sys.modules.get(name):
            start(seed, module)


def tasks_seed() -> int:
    """Return a seed for a pool's next tasks. It follows the seeds that the script has set, too."""
    import torch

    of_numpy = vars(np.random.mtrand)["_rand"].get_state(legacy=False)["state"].get("key", [0, 0])
    return derive_seed(
        next_seed("tasks"), torch.initial_seed(), int(of_numpy[1]), random.getstate()[1][1]
    )


def seed_task(seed: int) -> None:
    import torch

    _reseed(seed)
    _seed_libraries(seed)
    vars(torch.random)["default_generator"].manual_seed(seed)


def seeded_context(seed: int) -> Callable[[], AbstractContextManager[None]]:
    """Return a context whose draws follow from `seed`, and carry on from its last use."""
    own: list[Any] = []

    def state() -> list[Any]:
        return [_current, random.getstate(), np.random.get_state(legacy=False)]

    def restore(seeds: _Seeds, of_python: Any, of_numpy: Any) -> None:
        global _current
        _current = seeds
        random.setstate(of_python)
        np.random.set_state(of_numpy)

    @contextmanager
    def active() -> Iterator[None]:
        outer = state()
        if own:
            restore(*own)
        else:
            _reseed(seed)
        try:
            yield
        finally:
            own[:] = state()
            restore(*outer)

    return active


def seed_everything(seed: int) -> None:
    import torch

    def seed_torch(generator: torch.Generator) -> int:
        return generator.manual_seed(next_seed()).initial_seed()

    def seed_python(original: Any, generator: Any, a: Any = None, version: int = 2) -> None:
        # Two runs at once must not choose the same names for their temporary files.
        is_ours = a is None and not _calling_function().startswith("tempfile ")
        original(generator, next_seed() if is_ours else a, version)

    wrap(random.Random, "seed", seed_python)
    random.seed = vars(random)["_inst"].seed
    vars(np.random.bit_generator)["randbits"] = lambda bits: next_seed()
    torch.Generator.seed = seed_torch  # type: ignore[assignment,method-assign]
    torch.seed = torch.random.seed = lambda: torch.manual_seed(next_seed()).initial_seed()
    forks, latest = itertools.count(), [0]

    def before_fork() -> None:
        latest[0] = derive_seed(_current.seed, "fork", next(forks))

    def in_child() -> None:  # where Python has just seeded `random` from the system
        global _current
        _current = _Seeds(latest[0])
        random.seed(latest[0])
        _seed_libraries(latest[0])

    os.register_at_fork(before=before_fork, after_in_child=in_child)
    _reseed(seed)
    for name, start in _LIBRARIES.items():
        when_imported(name, partial(lambda start, module: start(_current.seed, module), start))
