"""The exact mode: ordinary PyTorch, with the same bits on every machine. See docs/exact.md.

A call passes through these in turn:

    calls/       above autograd: calls for which devices would choose different operations
    dispatch.py  below autograd: sorts each operation into safe, ruled, broken down or refused
    safe.py      the operations that torch may run as they are
    rules/       the exact form of the others, by family
    numerics/    the sums, products and functions that the rules are built from
    kernels/     the compiled form of those, which must equal definition.py
    replay/      a step's kernels, recorded and run again without Python

half.py and complex_numbers.py bring those types down to the others. The remaining modules patch
the parts of torch that no mode is shown, such as its generators, optimizers and `DataLoader`.
"""

from samebits.mode.versions import incompatible

try:
    from samebits.mode.block import exact
    from samebits.mode.digests import digest
except (ImportError, AttributeError) as error:
    if "torch" not in str(error):
        raise
    raise incompatible(f"an interface that it uses ({error})") from error

__all__ = ["digest", "exact"]
