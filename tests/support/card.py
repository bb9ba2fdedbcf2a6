"""An imitation of a CUDA card that computes on the CPU, and misbehaves when told to."""

import gc
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from samebits.mlp.graph import GraphedStep
from samebits.train import devices, engine

NAME = "Imitation 9000"


class Graph(TorchDispatchMode):
    """As a CUDA graph does, it replays the captured operations on the captured memory."""

    def __init__(self, card):
        super().__init__()
        self.card, self.calls, self.overwritten = card, [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
        for argument in op._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten.append((given[argument.name].data, given[argument.name].clone()))
        self.card.collects_in_capture |= gc.isenabled()
        if len(self.calls) == self.card.capture_fails_at:
            raise RuntimeError("operation not permitted when stream is capturing\nMore text.")
        self.calls.append((op, args, kwargs, result := op(*args, **kwargs)))
        return result

    @torch.no_grad()
    def replay(self):
        self.card.replays += 1
        for op, args, kwargs, kept in self.calls[: self.card.replayed_calls]:
            for old, new in zip(tree_leaves(kept), tree_leaves(op(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


class Rounding(TorchDispatchMode):
    """Multiplies matrices in float32, whatever their type."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.mm.default:
            return op(*(a.float() for a in args)).to(args[0].dtype)
        return op(*args, **(kwargs or {}))


class Card:
    """The train stage's runs on `cuda` go to it. Set its attributes to make it misbehave."""

    def __init__(self, patch):
        self.start_error = self.step_error = self.capture_fails_at = self.replayed_calls = None
        self.rounds = self.collects_in_capture = False
        self.replays = 0
        self._trainer = engine.MLPTrainer
        for name, value in {
            "device_count": lambda: 1,
            "get_device_name": lambda device: NAME,
            "mem_get_info": lambda device: (2**33, 2**33),
            "Stream": Mock,
            "current_stream": Mock,
            "stream": nullcontext,
            "CUDAGraph": lambda: Graph(self),
            "graph": self._capturing,
        }.items():
            patch.setattr(torch.cuda, name, value)
        patch.setattr(devices, "_try_kernels", self._start)
        patch.setattr(engine, "MLPTrainer", self._place)

    def _start(self, device):
        if self.start_error:
            raise RuntimeError(self.start_error)

    def _place(self, *arguments):
        *others, device = arguments
        trainer = self._trainer(*others, torch.device("cpu"))

        def step(x, y):
            if self.step_error:
                raise RuntimeError(self.step_error)
            with Rounding() if self.rounds else nullcontext():
                trainer.step(x, y)

        if device.type == "cuda":
            trainer._graphed = GraphedStep(step)
        return trainer

    @contextmanager
    def _capturing(self, graph, stream):
        try:
            with graph:
                yield
        finally:  # capturing runs nothing
            for tensor, before in reversed(graph.overwritten):
                tensor.copy_(before)
