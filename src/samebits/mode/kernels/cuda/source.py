"""Each kernel's text: kernels.cu, after the definitions that choose and complete one of them."""

from functools import cache
from pathlib import Path

import torch

from samebits.mode.definition import BLOCK, LANES
from samebits.mode.kernels.cuda.runtime import THREADS
from samebits.mode.kernels.graph import Node
from samebits.mode.kernels.interface import RANK, LoopKernel

_KERNELS = Path(__file__).with_name("kernels.cu").read_text()
_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int32: "int",
    torch.int64: "Long",
    torch.bool: "bool",
}
# kernels.cu has the named functions, for each type.
_CODE = {
    **{op: op + "_({0}, {1})" for op in ("add", "sub", "mul", "div", "shl")},
    **{op: op + "_({0})" for op in ("sqrt", "abs", "round", "floor", "trunc")},
    "fma": "fma_({0}, {1}, {2})",
    "neg": "-{0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "shr": "{0} >> {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "where": "{0} ? {1} : {2}",
    "cast": "{0}",
    "view": "view_({0})",
}


def _with_defines(**names: object) -> str:
    names |= {"BLOCK": BLOCK, "LANES": LANES, "RANK": RANK, "THREADS": THREADS}
    return "".join(f"#define {name} {text}\n" for name, text in names.items()) + _KERNELS


@cache
def product(side: int, dtype: torch.dtype) -> str:
    return _with_defines(PRODUCT="", SIDE=side, REAL=_TYPES[dtype])


@cache
def scatter(dtype: torch.dtype) -> str:
    return _with_defines(SCATTER="", REAL=_TYPES[dtype])


@cache
def loops(kernel: LoopKernel) -> str:
    nodes, inputs = kernel.graph.nodes, len(kernel.in_memory)

    def element(operand: int, dtype: torch.dtype) -> str:
        return f"(({_TYPES[dtype]}*)given.address[{operand}])[at[{operand}]]"

    def code(node: Node) -> str:
        if node.op == "input" and kernel.in_memory[node.value]:
            return element(node.value, node.dtype)
        if node.op == "input":
            return f"given.address[{node.value}] + at[{node.value}]"
        if node.op in _CODE:
            return _CODE[node.op].format(*(f"v{source}" for source in node.sources))
        bits = f"given.constant[{node.value}]" if node.op == "constant" else f"{node.value}LL"
        same_width = "Long" if node.dtype.itemsize == 8 else "int"
        return f"view_(({same_width}){bits})" if node.dtype.is_floating_point else bits

    outputs = [(n, value, nodes[value].dtype) for n, value in enumerate(kernel.graph.outputs)]
    each = (
        f"EACH({n}, {_TYPES[t]}, v{value}, {element(inputs + n, t)})" for n, value, t in outputs
    )
    return _with_defines(
        **{kernel.kind.upper().replace(" ", "_"): ""},
        DEPTH=kernel.depth,
        OPERANDS=len(kernel.inner_steps),
        CONSTANTS=sum(node.op == "constant" for node in nodes),
        VALUES=" ".join(f"{_TYPES[x.dtype]} v{n} = {code(x)};" for n, x in enumerate(nodes)),
        OUTPUTS=" ".join(each),
    )
