"""Run a program for many steps: in a native loop on a CPU, and as a CUDA graph on a card."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from samebits.mode.kernels import loops
from samebits.mode.kernels.cpu.sequence import Launches
from samebits.mode.replay.program import Call, Instruction, Map, Memory, Program


class Runner:
    """A program on the tensors of one `PythonState`."""

    def __init__(self, program: Program, state: Sequence[Tensor], like: Tensor) -> None:
        memory, self.draws = Memory(program, state, like), program.inputs[-1].shape[0]
        self._memory = memory  # the kernels hold only its addresses
        self._inputs = [memory[view] for view in program.inputs]
        self._outputs = [memory[view] for view in program.outputs]
        self._undo = [_bind(step, memory) for step in program.undo]
        steps = [(_bind(step, memory), step) for step in program.instructions]
        if like.is_cpu:
            self._launches = Launches()
            for run, step in steps:
                self._launches.add(run, in_python=isinstance(step, Call) and step.kind == "torch")
        else:
            self._graph = _capture_graph([run for run, _ in steps])

    def __call__(self, inputs: Sequence[Tensor]) -> tuple[int, list[Tensor | None]]:
        """Return the number of steps taken, and their outputs. One that fails is undone, and last.

        `inputs` and the outputs have a row for each step.
        """
        count = len(inputs[0])
        outputs = [None if x is None else x.new_empty(count, *x.shape) for x in self._outputs]
        before = list(zip(inputs, self._inputs, strict=True))
        pairs = zip(self._outputs, outputs, strict=True)
        after = [(x, rows) for x, rows in pairs if rows is not None]
        if inputs[0].is_cpu:
            done = self._launches.repeat(count, before, after)
        else:
            done = count
            for step in range(count):
                for rows, x in before:
                    x.copy_(rows[step])
                self._graph.replay()
                for x, rows in after:
                    rows[step].copy_(x)
        if done < count:
            for undo in self._undo:
                undo()
        return done, [None if rows is None else rows[:done] for rows in outputs]


def _bind(step: Instruction, memory: Memory) -> Callable[[], object]:
    reads, writes = ([memory[view] for view in views] for views in (step.reads, step.writes))
    if isinstance(step, Map):
        return loops.bind_graph(step.graph, step.constants, reads, writes)
    assert isinstance(step, Call)
    return partial(step.function, *reads, *writes)


def _capture_graph(steps: Sequence[Callable[[], object]]) -> "torch.cuda.CUDAGraph":
    """Capture `steps` as a CUDA graph, without running them."""
    graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    # Freeing an earlier graph would break the capture, and a failed one leaves its stream current.
    with without_collection(), torch.cuda.stream(usual), torch.cuda.graph(graph):
        for step in steps:
            step()
    return graph


@contextmanager
def without_collection() -> Iterator[None]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
