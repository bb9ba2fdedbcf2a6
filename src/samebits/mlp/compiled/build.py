"""Compile the kernels, and write one object file to standard output. Run by `machine_code`."""

import sys

import llvmlite.binding as llvm

from samebits.mlp.compiled import machine_code, target
from samebits.mlp.compiled.kernels import losses, products, sharing  # noqa: F401
from samebits.mlp.compiled.kernels.declaring import EXPORTED

_FROM_THE_C_LIBRARY = {"sched_yield", "memset", "memcpy", "memmove"}


def linked() -> llvm.ModuleRef:
    """Every kernel under its own name, with all else private."""
    whole = llvm.parse_assembly("")
    for name, compiled in EXPORTED.items():
        module = llvm.parse_assembly(compiled.inspect_llvm())
        for value in (*module.functions, *module.global_variables):
            if value.name == compiled.native_name:
                value.name = machine_code.PREFIX + name
            elif not value.is_declaration:
                value.linkage = "internal"
        whole.triple, whole.data_layout = module.triple, module.data_layout
        whole.link_in(module)
    return whole


def optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The vectors are written out. More of them, or unrolling, would only take time to compile.
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)


def main() -> None:
    module, machine = linked(), target.machine()
    optimise(module, machine)
    called = {
        f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")
    }
    if called - _FROM_THE_C_LIBRARY:  # loading it would end the process
        sys.exit(f"the kernels call {', '.join(sorted(called - _FROM_THE_C_LIBRARY))}")
    sys.stdout.buffer.write(machine_code.sealed(machine.emit_object(module)))


if __name__ == "__main__":
    main()
