"""The torch code that the compiled step repeats, and whether anyone has edited it.

Comparing a few steps would miss an edit that acts rarely or late, such as a clamp.
"""

from pathlib import Path

from samebits.mlp.syntax import syntax_digest

_PACKAGE = Path(__file__).parents[1]

# Change a digest only once the kernels do what its file now does: see docs/arithmetic.md.
REPEATED = {
    "arithmetic/portable/__init__.py": "f03ae23591552378",
    "arithmetic/portable/streams.py": "a15f7c403aa1a805",
    "mlp/arithmetics.py": "d6c6676bd0dfe36c",
    "mlp/elementary.py": "d418abb06ea50ca8",
    "mlp/grid.py": "08064fbea3820bde",
    "mlp/layers.py": "074a3bf901dce090",
    "mlp/network.py": "80fc949fc22a0ce0",
    "mlp/on_grid.py": "efc719a5e71f73d0",
    "mlp/optimizers.py": "9984fe2820d57219",
    "mlp/trainer.py": "bce7ad318ac2d27b",
    "nn/batches.py": "f4d22264803ae555",
    "nn/layers.py": "7e495a3a29b8ace3",
}


def edited_files() -> dict[str, str]:
    """Each file that is no longer what the kernels repeat, with the digest that it has now."""
    now = {name: syntax_digest((_PACKAGE / name).read_bytes())[:16] for name in REPEATED}
    return {name: found for name, found in now.items() if found != REPEATED[name]}
