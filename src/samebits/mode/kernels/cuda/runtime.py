"""Compiles a kernel with NVRTC, and launches it on torch's current stream, without waiting."""

import ctypes
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

import torch

from samebits.mode.kernels.cache import load_or_compile
from samebits.mode.kernels.interface import Launch
from samebits.mode.refusal import UnsupportedError

THREADS = 256  # in a block
_OPTIONS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


@cache
def _library(name: str) -> ctypes.CDLL:
    """Open NVRTC or the driver. torch has loaded both, from wherever they were installed."""
    major = (torch.version.cuda or "").partition(".")[0]
    file = {"nvrtc": f"libnvrtc.so.{major}", "cu": "libcuda.so.1"}[name]
    try:
        return ctypes.CDLL(file)
    except OSError as error:
        raise _failure(f"{file} cannot be loaded ({error})") from None


def _failure(reason: str) -> UnsupportedError:
    return UnsupportedError(f"its CUDA kernel cannot run, as {reason}. Use the CPU")


def _call(library: str, name: str, *args: Any) -> None:
    if status := getattr(_library(library), library + name)(*args):
        raise _failure(f"{library}{name} gave error {status}")


def compile_source(source: str, architecture: str, form: str = "CUBIN") -> bytes:
    """Return machine code for an architecture such as sm_89, or with `form` "PTX" its assembly."""
    program, size = c_void_p(), c_size_t()

    def output(kind: str) -> bytes:
        _call("nvrtc", f"Get{kind}Size", program, byref(size))
        found = ctypes.create_string_buffer(size.value)
        _call("nvrtc", f"Get{kind}", program, found)
        return found.raw

    _call("nvrtc", "CreateProgram", byref(program), source.encode(), b"kernels.cu", 0, None, None)
    options = [option.encode() for option in (f"--gpu-architecture={architecture}", *_OPTIONS)]
    try:
        _call("nvrtc", "CompileProgram", program, len(options), (c_char_p * len(options))(*options))
        return output(form)
    except UnsupportedError:
        log = output("ProgramLog").decode(errors="replace").strip("\0\n")
        raise _failure(f"NVRTC says: {log}") from None
    finally:
        _call("nvrtc", "DestroyProgram", byref(program))


def _handle(index: int) -> c_int:
    _call("cu", "Init", 0)
    _call("cu", "DeviceGet", byref(device := c_int()), index)
    return device


def compute_capability(index: int) -> int:
    """Return a card's compute capability, such as 89, without initialising torch's CUDA."""
    major, minor = c_int(), c_int()
    for value, attribute in ((major, 75), (minor, 76)):  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
        _call("cu", "DeviceGetAttribute", byref(value), attribute, _handle(index))
    return 10 * major.value + minor.value


@cache
def _context(index: int) -> c_void_p:
    """Return the card's primary context, which torch uses too."""
    _call("cu", "DevicePrimaryCtxRetain", byref(context := c_void_p()), _handle(index))
    return context


@contextmanager
def _in_context(device: torch.device) -> Iterator[None]:
    _call("cu", "CtxPushCurrent_v2", _context(device.index))
    try:
        yield
    finally:
        _call("cu", "CtxPopCurrent_v2", byref(c_void_p()))


@cache
def _load_kernel(source: str, device: torch.device) -> c_void_p:
    architecture = f"sm_{compute_capability(device.index)}"
    inputs = source, architecture, str(torch.version.cuda), *_OPTIONS
    _, code = load_or_compile(inputs, lambda name: compile_source(source, architecture))
    module, function = c_void_p(), c_void_p()
    with _in_context(device):
        _call("cu", "ModuleLoadData", byref(module), code)
        _call("cu", "ModuleGetFunction", byref(function), module, b"kernel")
    return function


def make_launcher(source: str, blocks: int, fixed: Sequence[int], device: torch.device) -> Launch:
    """Return a function that gives the kernel one int64 structure: `fixed`, and its arguments."""
    if blocks >= 1 << 31:
        raise _failure("the tensor is too large")
    function, start = _load_kernel(source, device), array("q", fixed)
    grid, block = (blocks, 1, 1), (THREADS, 1, 1)

    def launch(*varying: int) -> None:
        arguments = start + array("q", varying)
        stream = c_void_p(torch.cuda.current_stream(device).cuda_stream)
        structure = byref(c_void_p(arguments.buffer_info()[0]))
        with _in_context(device):
            _call("cu", "LaunchKernel", function, *grid, *block, 0, stream, structure, None)

    return launch
