"""The generator that a block's random draws take their keys from.

It is a CPU generator of torch's, whose integers are the same everywhere. While a block is open,
`torch.manual_seed`, `get_rng_state` and `set_rng_state` act on it, for that thread alone. So
checkpointing and DataLoader workers work as ever, and no other thread can disturb the draws.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.base import streams
from samebits.base.patching import wrap
from samebits.mode.refusal import UnsupportedError, refusal
from samebits.mode.scope import Block, innermost_own_block, open_block

_TORCHS_GENERATOR: Any = torch.Generator


class _Redirect:
    """Stands in for the default generator in the functions of `torch.random`."""

    def __getattr__(self, name: str) -> Any:
        if (block := innermost_own_block()) is None:
            return getattr(torch.default_generator, name)
        if name == "seed":
            raise refusal("torch.seed", "it asks for a seed that no other run will have")
        if name == "manual_seed":
            block.passes.clear()
        if name in ("manual_seed", "set_state"):
            block.has_drawn, block.card_call = False, ""
        own: Any = {"get_state": _get_state, "set_state": _set_state}.get(name)
        return partial(own, block) if own else getattr(block.generator, name)


def _spare_words(state: Tensor) -> np.ndarray:
    """Return the unused words of a generator's state, in pairs, which hold `Block.passes`.

    It keeps each of the twister's words in 64 bits, and torch ignores the upper halves.
    """
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return state.numpy()[24 : 24 + 8 * 624].view("<u4")[1::2].reshape(-1, 2)


def _get_state(block: Block) -> Tensor:
    state = block.generator.get_state()
    if block.passes:
        words = _spare_words(state)
        words[: len(block.passes)] = list(block.passes.items())[-len(words) :]
    return state


def _set_state(block: Block, state: Tensor) -> None:
    block.generator.set_state(state)
    block.passes.clear()
    block.passes.update({kind: count for kind, count in _spare_words(state).tolist() if count})


class _Module(ModuleType):
    """torch.random, as others see it. torch's operations accept only a real generator."""

    @property
    def default_generator(self) -> torch.Generator:
        return block.generator if (block := innermost_own_block()) else torch.default_generator

    def __reduce__(self) -> tuple[Any, ...]:  # for cloudpickle, which knows only plain modules
        return import_module, (self.__name__,)


class _GeneratorType(type(_TORCHS_GENERATOR)):  # type: ignore[misc]
    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, _TORCHS_GENERATOR) if cls is Generator else cls in type(x).__mro__


class Generator(_TORCHS_GENERATOR, metaclass=_GeneratorType):  # type: ignore[misc]
    """Within a block it is a CPU's, whatever device is asked for, and serves every device."""

    __module__, __qualname__ = "torch", "Generator"  # so that its pickle loads anywhere

    def __new__(cls, device: Any = "cpu") -> Any:
        return super().__new__(cls, "cpu" if open_block() else device)


def redirect_seeding() -> None:
    """Point torch's seeding functions at the block's generator, while a block is open."""
    vars(torch)["Generator"] = Generator
    vars(torch.random)["default_generator"] = _Redirect()
    torch.random.__class__ = _Module
    for module in (torch.cuda, torch.cuda.random):
        for name in ("manual_seed", "manual_seed_all", "set_rng_state"):
            wrap(module, name, partial(_note_card_call, name))


def _note_card_call(name: str, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """Note a call that seeds a card: in a block it is harmless only beside the same for the CPU."""
    if block := innermost_own_block():
        seed = args[0] if args else kwargs.get("seed")
        if block.has_drawn or ("seed" in name and seed != block.generator.initial_seed()):
            block.card_call = name
    original(*args, **kwargs)


def next_stream(generator: torch.Generator | None) -> int:
    """Return the key of a new stream, and advance `generator`, or the block's, by one draw."""
    block = innermost_own_block()
    redirected: list[Any] = [torch.default_generator, *torch.cuda.default_generators]
    if block:
        redirected += block.replaced
    if generator is None or generator._cdata in [own._cdata for own in redirected]:  # type: ignore[attr-defined]
        generator = block.generator if block else None
    if block and generator is block.generator:
        block.passes.clear()
        block.has_drawn = True
        if block.card_call and torch.cuda.is_initialized():
            raise UnsupportedError(
                f"it follows a torch.cuda.{block.card_call}, which has no effect: one generator "
                f"serves every device. Call torch.{block.card_call.removesuffix('_all')} instead"
            )
    if generator is None:
        raise UnsupportedError(
            "threads would draw in no fixed order. Open a block in this thread, with its own seed"
        )
    if generator.device.type != "cpu":
        raise UnsupportedError("its generator was made for a GPU outside the block. Make it inside")
    draw = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator)
    # The Mersenne Twister reads only the low 32 bits of its seed, so the whole seed joins in.
    return streams.key(generator.initial_seed(), "draw", int(draw))


def stream_keys(seeds: Sequence[int], count: int) -> list[list[int]]:
    """Return, for each seed, the first `count` keys of `next_stream` in a block with that seed."""
    generator, draws = torch.Generator(), torch.empty(count, dtype=torch.int64, device="cpu")
    keys = []
    for seed in seeds:
        draws.random_(generator=generator.manual_seed(seed))
        keys.append([streams.key(seed, "draw", n) for n in draws.tolist()])
    return keys
