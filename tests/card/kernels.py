"""samebits' CUDA kernels, compiled for the CPU."""

import platform

from samebits.mode.kernels.cuda import runtime, source
from tests.card import HERE, compiled

ENTRY = """
extern "C" { int field_count = sizeof(Arguments) / 8; }
extern "C" void enter(const void* given) { kernel(*(Arguments*)given); }
"""
OPTIONS = ["-mfma"] if platform.machine() == "x86_64" else []
LAUNCHED = set()  # sources
PORTABLE_CAST = "#define Cast(x) x\n"  # for the real NVRTC


def install():
    def load_or_compile(inputs, compile):
        text = (HERE / "prelude.h").read_text() + inputs[0] + ENTRY
        return "", bytes(compiled(text, *OPTIONS)) + b"\0"

    def noting(text, *args):
        launch = launcher(text, *args)
        return lambda *varying: LAUNCHED.add(text) or launch(*varying)

    launcher = runtime.make_launcher
    runtime.make_launcher, runtime.load_or_compile = noting, load_or_compile
    source._CODE["cast"] = "Cast({0})"
