"""Takes steps as usual until one can be recorded, and from then on replays it."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.base.errors import SamebitsError
from samebits.base.streams import seed_of
from samebits.mode.dispatch import in_plain_torch
from samebits.mode.generator import stream_keys
from samebits.mode.replay.fusion import fuse
from samebits.mode.replay.program import Program, add_undo, storage_of
from samebits.mode.replay.python_state import NotReplayableError, PythonState
from samebits.mode.replay.recorder import Recorder
from samebits.mode.replay.runners import Runner

log = logging.getLogger(__name__)

Outputs = Sequence[Tensor | None]
Step = Callable[..., Outputs]  # takes a stream's key and tensors, and opens `exact(seed_of(key))`
_USUAL_CALLS = 3  # a shape with no more steps in sight is not recorded. The first may fill caches
_MOST_RECORDINGS = 12  # of one step
# Held while a model's Python runs, since it may use the global generators, and while its state is
# read, since a recorder changes torch's classes.
PYTHON_LOCK = threading.RLock()


def can_replay(roots: object) -> bool:
    """Return whether all that `roots` lead to allows a replay. The step itself still may not."""
    try:
        with PYTHON_LOCK:
            PythonState(roots)
    except NotReplayableError:
        return False
    return _is_switched_on()


def _is_switched_on() -> bool:
    if (engine := os.environ.get("SAMEBITS_ENGINE", "")) not in ("", "torch"):
        raise SamebitsError(f"SAMEBITS_ENGINE is {engine!r}. Set it to torch, or unset it.")
    return not engine


@dataclass
class Recordings:
    """Shared by the networks of one run, so that an ensemble records each step once."""

    programs: list[tuple[list[Any], Program]] = field(default_factory=list)  # by their outline
    calls: dict[object, int] = field(default_factory=dict)
    logged: set[str] = field(default_factory=set)


class Replay:
    """`step`, with the same results in less time.

    `roots` must lead to all that `step` uses, apart from its arguments and this library.
    """

    def __init__(
        self, name: str, step: Step, roots: object, recordings: Recordings, *, is_on: bool = True
    ) -> None:
        self._name, self._step, self._roots, self._shared = name, step, roots, recordings
        self._is_on, self._has_run, self._recorded = is_on and _is_switched_on(), False, 0
        self._runners: dict[object, tuple[PythonState, Runner]] = {}
        self.replayed = 0  # steps

    def __call__(self, seeds: Sequence[int], *inputs: Tensor) -> list[Tensor | None]:
        """Take a step for each seed. `inputs` and the outputs have a row for each."""
        parts: list[Outputs] = []
        done = 0
        while done < len(seeds):
            count, outputs = self._advance(seeds[done:], [x[done:] for x in inputs])
            parts.append(outputs)
            done += count
        if len(parts) == 1:
            return list(parts[0])
        return [None if x[0] is None else torch.cat(x) for x in zip(*parts, strict=True)]

    def _advance(self, seeds: Sequence[int], inputs: list[Tensor]) -> tuple[int, Outputs]:
        """Take at least one step, and return their number and their outputs."""
        shapes = self._name, *((x.shape[1:], x.dtype, x.device) for x in inputs)
        calls = self._shared.calls[shapes] = self._shared.calls.get(shapes, 0) + 1
        if self._is_on and self._has_run and calls > 1 and calls + len(seeds) > _USUAL_CALLS:
            with self._stop_if_unreplayable():
                with PYTHON_LOCK:
                    with in_plain_torch():
                        state, runner = self._find_runner(shapes, inputs[0])
                    if not runner:
                        return 1, self._record(shapes, state, seeds[0], inputs)
                with in_plain_torch():
                    count, outputs = runner([*inputs, _draw_keys(seeds, runner.draws, inputs[0])])
                self.replayed += count
                if count:
                    return count, outputs
        self._has_run = True  # a step whose replay has failed now raises its own error
        return 1, self._run_eagerly(seeds[0], [x[0].clone() for x in inputs])

    def _run_eagerly(self, seed: int, inputs: list[Tensor]) -> Outputs:
        with PYTHON_LOCK:
            return [None if x is None else x.detach()[None] for x in self._step(seed, *inputs)]

    def _find_runner(self, shapes: object, like: Tensor) -> tuple[PythonState, Runner | None]:
        old, runner = self._runners.get(shapes, (None, None))
        if old and old.is_current():
            return old, runner
        state = PythonState((shapes, self._roots))
        if old and runner and state.is_like(old):
            self._runners[shapes] = state, runner
            return state, runner
        for outline, program in self._shared.programs:
            if outline == state.outline:
                return state, self._bind(shapes, state, program, like)
        return state, None

    def _bind(self, shapes: object, state: PythonState, program: Program, like: Tensor) -> Runner:
        self._recorded += 1
        if self._recorded > _MOST_RECORDINGS:
            raise NotReplayableError("the model keeps changing between steps")
        try:
            runner = Runner(program, state.tensors, like)
        except RuntimeError as error:
            raise NotReplayableError(str(error).partition("\n")[0]) from None
        self._runners[shapes] = state, runner
        return runner

    def _record(
        self, shapes: object, state: PythonState, seed: int, inputs: list[Tensor]
    ) -> Outputs:
        """Take one step as usual. A replay of it must then give the same bits."""
        own = [x[0].clone(memory_format=torch.contiguous_format) for x in inputs]
        with in_plain_torch():
            recorder = Recorder(state, seed_of(seed), own)
        with recorder.recording():
            outputs = self._run_eagerly(seed, own)
            outputs = [None if x is None else x.contiguous() for x in outputs]
        with self._stop_if_unreplayable(), in_plain_torch():
            program = recorder.program([None if x is None else x[0] for x in outputs])
            if not PythonState((shapes, self._roots)).is_like(state):
                raise NotReplayableError("it changes a counter, a cache or an attribute")
            fuse(program)
            add_undo(program)
            runner = self._bind(shapes, state, program, own[0])
            first = [*(x[:1] for x in inputs), _draw_keys([seed], runner.draws, own[0])]
            written = [(state.tensors[b.place or 0], x) for b, x in recorder.before.items()]
            _check_replay(lambda: runner(first), outputs, written)
            self._shared.programs.append((state.outline, program))
            self._log(f"replaying {self._name}")
        return outputs

    @contextmanager
    def _stop_if_unreplayable(self) -> Iterator[None]:
        try:
            yield
        except NotReplayableError as error:
            self._is_on, self._runners = False, {}
            self._log(f"{self._name} is not replayed, which costs only time, because {error}")

    def _log(self, message: str) -> None:
        if message not in self._shared.logged:
            self._shared.logged.add(message)
            log.info("%s", message)


def _draw_keys(seeds: Sequence[int], draws: int, like: Tensor) -> Tensor:
    keys = stream_keys([*map(seed_of, seeds)], draws) if draws else []
    found = torch.from_numpy(np.array(keys, np.int64).reshape(len(seeds), draws))
    return found.to(like.device, non_blocking=True)


def _check_replay(
    replay: Callable[[], tuple[int, Outputs]],
    outputs: Outputs,
    written: list[tuple[Tensor, Tensor]],
) -> None:
    """Raise unless `replay` gives the same bits. `written` pairs tensors with their old bytes."""
    homes = [storage_of(x) for x, _ in written]
    after = [home.clone() for home in homes]
    for home, (_, before) in zip(homes, written, strict=True):
        home.copy_(before)
    try:
        found, expected = (
            [x.reshape(-1).view(torch.uint8) for x in tensors if x is not None]
            for tensors in (replay()[1], outputs)
        )
        is_same = all(map(torch.equal, homes + found, after + expected))
    finally:
        for home, values in zip(homes, after, strict=True):
            home.copy_(values)
    if not is_same:
        raise NotReplayableError("its recording gave other bits. Unless it has a NaN, report this")
