"""Runs a step as usual, and notes all that it computes from its inputs, its keys and its state.

What it computes from constants alone, such as a mask, is kept as a value.
"""

import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from samebits.mode.dispatch import beneath_the_mode, pushed
from samebits.mode.generator import stream_keys
from samebits.mode.kernels import loops
from samebits.mode.kernels.cpu import indexing
from samebits.mode.kernels.graph import Node, graph
from samebits.mode.kernels.lowering import LOWERED
from samebits.mode.kernels.tracing import STATE, Trace
from samebits.mode.replay.program import Buffer, Call, Map, Program, View, copy, storage_of
from samebits.mode.replay.python_state import NotReplayableError, PythonState
from samebits.mode.replay.runners import without_collection
from samebits.mode.safe import COMPOSITE, Args, Kwargs, plain_name
from samebits.mode.scope import THREAD, DispatchMode

_MOST_DRAWS, _MOST_INSTRUCTIONS, _MOST_BYTES = 1024, 20_000, 1 << 29
# These take a tensor's values into Python with no operation that a mode would see.
_READERS = ("tolist", "numpy", "__float__", "__int__", "__index__", "__complex__", "__repr__")
_READS_VALUES = "it reads a tensor's value in Python"
_CALLERS = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1] / "calls"))
_OURS = (_CALLERS[0], str(Path(__file__).parents[2]), "<")


class Recorder(DispatchMode):
    """Records a step. It lies beneath the exact mode, and so sees what the rules leave to torch."""

    def __init__(self, state: PythonState, seed: int, inputs: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._state, self._seed, self._like = state, seed, inputs[0]
        self._keys, self._draws = self._like.new_zeros(_MOST_DRAWS, dtype=torch.int64), 0
        self._program, self._refusal, self._is_paused = Program(), "", False
        self._held: dict[int, StorageWeakRef] = {}  # so that no other storage gets its address
        self._buffers: dict[int, Buffer] = {}
        # Storages of constants, each with its value once an instruction has read it. Those that
        # are `_blank` hold nothing yet.
        self._constants: dict[int, Buffer | None] = {}
        self._blank: set[int] = set()
        self._bytes = 0
        self.before: dict[Buffer, Tensor] = {}  # the bytes of all state that the step has written
        for place, x in enumerate(state.tensors):
            self._buffers.setdefault(self._storage(x), Buffer(_size(x), place))
        self._program.inputs = [self._new_view(x) for x in (*inputs, self._keys)]

    @contextmanager
    def recording(self) -> Iterator[None]:
        def reading(original: Any) -> Callable[..., Any]:
            def read(x: Tensor, *args: Any, **kwargs: Any) -> Any:
                if THREAD.recorder is self and not self._is_aside and self._varies(x):
                    self._refuse(_READS_VALUES)
                return original(x, *args, **kwargs)

            return read

        # A collection would run other people's callbacks, as if the step had called them.
        with without_collection(), ExitStack() as stack, beneath_the_mode(self):
            for name in _READERS:
                stack.enter_context(patch.object(Tensor, name, reading(getattr(Tensor, name))))
            stack.callback(setattr, THREAD, "recorder", None)
            stack.callback(sys.settrace, sys.gettrace())
            THREAD.recorder = self
            sys.settrace(self._on_call)
            yield

    def program(self, outputs: Sequence[Tensor | None]) -> Program:
        """Return the recording, or raise `NotReplayableError` if a replay could not repeat it."""
        program = self._program
        program.outputs = [None if x is None else self._read_view(x) for x in outputs]
        program.inputs[-1] = program.inputs[-1]._replace(shape=torch.Size([self._draws]))
        if self._refusal:
            raise NotReplayableError(self._refusal)
        return program

    def _refuse(self, reason: str) -> None:
        """Stop recording. The step goes on as usual."""
        self._refusal = self._refusal or reason
        THREAD.recorder = None

    def _on_call(self, frame: FrameType, event: str, arg: object) -> None:
        """Notice where the user has put a function of theirs in the place of one of torch's."""
        code, caller = frame.f_code, frame.f_back
        if code.co_filename.startswith(_OURS) or not caller:
            return
        if caller.f_code.co_filename.startswith(_CALLERS) and code not in self._state.code:
            is_standard = Path(code.co_filename).is_relative_to(sysconfig.get_path("stdlib"))
            if not is_standard or "site-packages" in code.co_filename:
                self._refuse(f"torch calls `{code.co_qualname}`, which the model does not hold")

    # The kernels call these four.

    def nonzero(self, *factors: Tensor) -> tuple[float, ...]:
        """Return each factor's share of nonzero values, which later steps are likely to have."""
        with self._paused():
            return tuple(
                round(int(x.count_nonzero()) / x.numel(), 1) if x.is_cpu else 1 for x in factors
            )

    def key(self, stream: int) -> Tensor:
        """Return a draw's key, as a tensor that each replay fills anew."""
        with self._paused():
            known = stream_keys([self._seed], min(self._draws + 64, _MOST_DRAWS))[0]
            if stream not in known:
                self._refuse("it draws in a way, or as often, as a recording cannot follow")
                return self._like.new_full((), stream, dtype=torch.int64)
            self._draws = max(self._draws, known.index(stream) + 1)
            return self._keys[known.index(stream)].fill_(stream)

    def map(self, traced: Trace, reads: Sequence[Any], writes: Sequence[Tensor]) -> None:
        """Record an elementwise kernel that is about to run."""
        if views := self._operands(reads, writes):
            self._program.instructions.append(Map(*views, traced.graph, traced.constants))

    def kernel(self, run: Callable[..., None], reads: Sequence[Any], writes: list[Tensor]) -> None:
        """Record and run any other kernel."""
        if views := self._operands(reads, writes):
            self._program.instructions.append(Call(*views, run, "kernel"))
        with self._paused():
            run(*reads, *writes)

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, plain_name(op)
        if self._is_aside or self._refusal or op.namespace == "prim":
            return op._op(*args, **kwargs)
        if op.has_kernel_for_dispatch_key(COMPOSITE):
            with pushed(self):
                return op._op_dk(COMPOSITE, *args, **kwargs)
        if name == "lift_fresh":
            self._constants[self._storage(args[0])] = None
        is_view = op.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in op.tags
        if is_view and name not in ("resize", "resize_as", "set"):
            return op._op(*args, **kwargs)
        given = dict(zip((x.name for x in op._schema.arguments), args, strict=False)) | dict(kwargs)
        changed = [given.get(x.name) for x in op._schema.arguments if _is_written(x)]
        writes, reads = _tensors(changed), _tensors((args, kwargs))
        is_blind = name.endswith("_like") or name.startswith(("new_", "_new_"))
        views = self._operands([] if is_blind else reads, writes)
        with self._paused():
            result = op._op(*args, **kwargs)
        made = [] if writes else _tensors(result)
        if not views:
            self._constants |= dict.fromkeys(map(self._storage, made))
            if "empty" in name:
                self._blank |= set(map(self._storage, made))
        elif any(isinstance(x, bool | int | float | complex) for x in tree_leaves(result)):
            self._refuse(_READS_VALUES)
        elif is_view or _has_shape_from_values(op, reads) or op.namespace != "aten":
            self._refuse(f"it calls `{name}`, whose result has no fixed shape, or is not torch's")
        elif [x.shape for x in writes] != [view.shape for view in views[1]]:
            self._refuse(f"`{name}` resizes a tensor")
        else:
            with self._paused():
                results = views[1] + list(map(self._new_view, made))
                self._add_operation(op, args, kwargs, views[0], results)
        return result

    def _add_operation(
        self, op: OpOverload, args: Args, kwargs: Kwargs, reads: list[View], writes: list[View]
    ) -> None:
        """Record one of torch's operations, as a kernel if there is one for it."""
        name, steps = plain_name(op), self._program.instructions
        leaves, layout = tree_flatten((args, kwargs))
        places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        # Else the instruction would keep the step's tensors alive.
        others = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]

        def in_torch(*tensors: Tensor) -> None:
            given = dict(zip(places, tensors, strict=False))
            own = tree_unflatten([given.get(n, leaf) for n, leaf in enumerate(others)], layout)
            found = op._op(*own[0], **own[1])
            if not op._schema.is_mutable:
                for target, value in zip(tensors[len(places) :], _tensors(found), strict=True):
                    target.copy_(value)

        is_lowered = name in LOWERED and "shift" not in name and not _tensors(kwargs)
        found = is_lowered and writes[0].shape.numel() and loops.cached_trace(op, args, kwargs)
        if found:
            return steps.append(Map(reads, writes, found.graph, found.constants))
        is_join = name in ("cat", "stack") and not kwargs
        if is_join and {x.dtype for x in reads} == {writes[0].dtype}:
            whole, axis = writes[0], args[1] if len(args) > 1 else 0
            start = whole.offset
            for part in (x for x in reads if x.shape.numel()):
                strides = list(whole.strides)
                step = strides.pop(axis) if name == "stack" else strides[axis] * part.shape[axis]
                place = whole._replace(shape=part.shape, strides=tuple(strides), offset=start)
                steps.append(copy(part, place))
                start += step
        elif self._like.is_cpu and (native := indexing.kernel_for(name, args, kwargs)):
            steps.append(Call(reads, writes, native, "checked"))
        else:
            steps.append(Call(reads, writes, in_torch, "torch"))

    @property
    def _is_aside(self) -> bool:
        """Whether the work at hand is the recorder's own, or a kernel's first check."""
        return self._is_paused or STATE.is_plain

    @contextmanager
    def _paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def _storage(self, x: Tensor) -> int:
        storage = x.untyped_storage()
        if storage._cdata not in self._held:
            self._held[storage._cdata] = StorageWeakRef(storage)
        return storage._cdata

    def _varies(self, x: Tensor) -> bool:
        return x.layout is not torch.strided or self._storage(x) not in self._constants

    def _operands(
        self, reads: Sequence[Any], writes: Sequence[Tensor]
    ) -> tuple[list[Any], list[View]] | None:
        """Return the views of operands about to be computed on, or None if all are constants."""
        varying = [x for x in _tensors((reads, writes)) if self._varies(x)]
        if not varying:
            self._constants |= dict.fromkeys(map(self._storage, writes))
            self._blank -= set(map(self._storage, writes))
            return None
        if any(x.layout is not torch.strided or x.is_complex() or x.is_neg() for x in varying):
            self._refuse("it computes on complex or sparse tensors")
        if any(x.device != self._like.device for x in [*varying, *writes]):
            self._refuse("it computes on two devices")
        if len(self._program.instructions) > _MOST_INSTRUCTIONS or self._bytes > _MOST_BYTES:
            self._refuse("it is too large to gain from that")
        if self._refusal:
            return None
        with self._paused():
            targets = list(map(self._written_view, writes))
            return [self._read_view(x) if isinstance(x, Tensor) else x for x in reads], targets

    def _new_view(self, x: Tensor) -> View:
        self._constants.pop(storage := self._storage(x), None)
        self._buffers[storage] = Buffer(_size(x))
        self._bytes += _size(x)
        return View.of(x, self._buffers[storage])

    def _read_view(self, x: Tensor) -> View:
        if (storage := self._storage(x)) not in self._constants:
            return View.of(x, self._buffers.setdefault(storage, Buffer(_size(x), memory=x)))
        if not (buffer := self._constants[storage]):
            value = storage_of(x).to(self._like.device, copy=True)
            buffer = self._constants[storage] = Buffer(_size(x), memory=value)
        return View.of(x, buffer)

    def _written_view(self, x: Tensor) -> View:
        if (storage := self._storage(x)) not in self._constants:
            view = self._read_view(x)
            if view.buffer.memory is not None:
                self._refuse("it changes a tensor that the model does not hold")
            elif view.buffer.lasts and view.buffer not in self.before:
                self.before[view.buffer] = storage_of(x).clone()
            return view
        whole = storage_of(x).view(x.dtype)
        if storage not in self._blank:  # each step must start from its value
            is_filled = whole.dtype == torch.float32 and not whole.view(torch.int32).any()
            source = None if is_filled else self._read_view(whole)
            target = self._new_view(whole)
            zeros = Map([], [target], graph((Node("literal", torch.float32),), (0,)))
            self._program.instructions.append(copy(source, target) if source else zeros)
            return View.of(x, target.buffer)
        return self._new_view(x)


def _size(x: Tensor) -> int:
    return x.untyped_storage().nbytes()


def _tensors(values: object) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, Tensor)]


def _is_written(argument: torch.Argument) -> bool:
    return bool(argument.alias_info and argument.alias_info.is_write)


def _has_shape_from_values(op: OpOverload, reads: Sequence[Tensor]) -> bool:
    if plain_name(op) == "index":
        return any(index.dtype in (torch.bool, torch.uint8) for index in reads[1:])
    return torch.Tag.dynamic_output_shape in op.tags or "pack_padded" in plain_name(op)
