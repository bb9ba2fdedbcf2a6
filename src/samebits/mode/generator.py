"""The generator that a block's random draws take their keys from.

It is a CPU generator of torch's, whose integers are the same everywhere. While a block is open,
`torch.manual_seed`, `get_rng_state` and `set_rng_state` act on it, for that thread alone. So
checkpointing and DataLoader workers work as ever, and no other thread can disturb the draws.
"""

from typing import Any

import torch

from samebits.arithmetic.portable import streams
from samebits.mode.refusal import UnsupportedError, refusal
from samebits.mode.scope import own_block


class _Redirect:
    """Stands in for the default generator in the functions of `torch.random`."""

    def __getattr__(self, name: str) -> Any:
        if (block := own_block()) is None:
            return getattr(torch.default_generator, name)
        if name == "seed":
            raise refusal("torch.seed", "it asks for a seed that no other run will have")
        if name == "manual_seed":
            block.passes.clear()
        return getattr(block.generator, name)


def redirect_seeding() -> None:
    """Outside a block, torch's functions still reach its own generator."""
    torch.random.default_generator = _Redirect()  # type: ignore[attr-defined,assignment]


def next_stream(generator: torch.Generator | None) -> int:
    """The key of a new stream. It advances `generator`, or the block's, by one draw."""
    block = own_block()
    redirected: list[Any] = [torch.default_generator, block.replaced if block else None]
    if generator is None or generator._cdata in [own._cdata for own in redirected if own]:  # type: ignore[attr-defined]
        generator = block.generator if block else None
    if generator is None:
        raise UnsupportedError(
            "threads would draw in no fixed order. Open a block in this thread, with its own seed"
        )
    if generator.device.type != "cpu":
        raise UnsupportedError(
            "its generator belongs to a GPU. Pass torch.Generator(), which here serves any device"
        )
    draw = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator)
    # The Mersenne Twister reads only the low 32 bits of its seed, so the whole seed joins in.
    return streams.key(generator.initial_seed(), "draw", int(draw))
