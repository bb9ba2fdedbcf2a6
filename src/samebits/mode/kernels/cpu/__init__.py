"""The backend for CPUs: kernels in LLVM's own language, compiled by llvmlite."""

from samebits.mode.kernels.cpu.copying import copy, scatter
from samebits.mode.kernels.cpu.elementwise import loops
from samebits.mode.kernels.cpu.tiling import product

__all__ = ["copy", "loops", "product", "scatter"]
