"""Check that a model's parameters can be trained, before the optimizer takes them."""

from collections import defaultdict
from itertools import permutations
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from samebits.base.errors import SamebitsError
from samebits.nn.architecture import Built
from samebits.nn.hooks import ARGUMENTS


def prepare_parameters(built: Built, file: Path, device: torch.device) -> list[nn.Parameter]:
    """Return the parameters to train, made contiguous. Refuse what could not be trained."""
    learned = {name: p for name, p in built.network.named_parameters() if p.requires_grad}
    if not learned:
        raise SamebitsError(
            f"the model in {file} has no parameters to train. "
            "Keep layers in attributes or an nn.ModuleList, not in a plain list."
        )
    for name, parameter in learned.items():
        if parameter.dtype != torch.float32:
            raise SamebitsError(f"{name} in {file} is {parameter.dtype}. Use float32.")
        parameter.data = parameter.data.contiguous()
    for name in ("loss", "augment"):
        if name in built.hooks and isinstance(part := getattr(built.modules[0], name), nn.Module):
            if any(parameter.requires_grad for parameter in part.parameters()):
                raise SamebitsError(
                    f"`{name}` in {file} has parameters, which would not be trained. Move them "
                    f"into the model, and write `def {name}({', '.join(ARGUMENTS[name])}, model)`."
                )
            part.to(device)
    return list(learned.values())


def require_no_aliases(model: nn.Module, file: Path) -> None:
    """Refuse a second view of a parameter, which would stay behind when training moves it."""
    by_storage = defaultdict[int, dict[int, tuple[str, Tensor]]](dict)
    for prefix, module in model.named_modules():
        for name, value in (vars(module) | module._parameters | module._buffers).items():
            # spectral_norm computes `weight` anew from `weight_orig`, before each use.
            if name in ("_parameters", "_buffers") or f"{name}_orig" in module._parameters:
                continue
            for x in tree_leaves(value):
                is_tensor = isinstance(x, Tensor) and not nn.parameter.is_lazy(x)
                if is_tensor and x.layout is torch.strided and x.numel():
                    held = by_storage[x.untyped_storage()._cdata]
                    held.setdefault(id(x), (f"{prefix}.{name}".lstrip("."), x))
    for held in by_storage.values():
        for (name, parameter), (other, view) in permutations(held.values(), 2):
            is_learned = isinstance(parameter, nn.Parameter) and parameter.requires_grad
            if is_learned and _overlap(parameter, view):
                raise SamebitsError(
                    f"in {file}, {other} shares the memory of {name}, and would not follow it in "
                    "training. Keep the parameter itself, and take the view in `forward`. For a "
                    "copy, use .clone()."
                )


def _overlap(first: Tensor, second: Tensor) -> bool:
    """Return whether their spans overlap. Slices of one loaded tensor lie side by side."""

    def end(x: Tensor) -> int:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return x.data_ptr() + (last + 1) * x.element_size()

    return first.data_ptr() < end(second) and second.data_ptr() < end(first)
