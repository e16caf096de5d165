"""A kernel and its wrapper, optimised together into one object file."""

from typing import Any

import llvmlite.binding as llvm

from tensorzip.kernels.compiler import functions, instructions, wrapper
from tensorzip.kernels.runtime.overloads import Overload
from tensorzip.kernels.runtime.targets import Target


def lower(function_type: Any, overload: Overload) -> bytes:
    """LLVM bitcode, which is the same for every target. This is most of the work."""
    compiled, module = functions.lower(function_type, overload.parameters)
    module.link_in(llvm.parse_assembly(str(wrapper.build(overload, compiled))))
    return bytes(module.as_bitcode())


def emit(bitcode: bytes, overload: Overload, target: Target) -> bytes:
    return bytes(target.machine().emit_object(optimised(bitcode, overload, target)))


def optimised(bitcode: bytes, overload: Overload, target: Target) -> Any:
    """The LLVM module. `target.machine().emit_assembly` shows what becomes of it."""
    module = llvm.parse_bitcode(bitcode)
    module.link_in(llvm.parse_assembly(str(instructions.define(target))))
    machine = target.machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != overload.name:
            value.linkage = "internal"

    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.slp_vectorization = True, False  # As Numba has them.
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module
