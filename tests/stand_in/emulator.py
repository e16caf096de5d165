"""The kernels' side of the stand-in driver.

The real numba-cuda compiles, links and launches a kernel. The driver cannot run the result, so just before each launch
it is given the same kernel's LLVM IR, compiled for this processor with multiplies and adds fused as on a GPU.
"""

import ctypes
import functools
import itertools
import re
from typing import NamedTuple

import llvmlite.binding as llvm
from numba.cuda import dispatcher

from tensorzip.kernels.runtime import targets

FAULTS = ("divergent_barriers", "early_exits", "dead_streams")
_DRIVER = ctypes.CDLL("libcuda.so.1")
_BARRIER = '@"llvm.nvvm.barrier0"()'
_SHARED_ARRAY = re.compile(r'@"([^"]+)" = [^\n]*addrspace\(3\) global \[(\d+) x (\w+)\]')
_MATHS = {"sqrt": ("sqrt", 1), "fabs": ("fabs", 1), "fmax": ("maxnum", 2), "fmin": ("minnum", 2)}
_FIND_FIRST_SET = """
    declare i32 @llvm.cttz.i32(i32, i1)
    define i32 @__nv_ffs(i32 %bits) {
        %zeros = call i32 @llvm.cttz.i32(i32 %bits, i1 0)
        %position = add i32 %zeros, 1
        %is_zero = icmp eq i32 %bits, 0
        %result = select i1 %is_zero, i32 0, i32 %position
        ret i32 %result
    }"""


class Launch(NamedTuple):
    kernel: str
    blocks: tuple[int, ...]
    threads: tuple[int, ...]


class _Kernel(ctypes.Structure):
    """As `next_kernel` in libcuda.c."""

    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("has_barriers", ctypes.c_long),
        ("shared_count", ctypes.c_long),
        ("shared", ctypes.c_long * 2 * 32),
    )


launches: list[Launch] = []


def variable(name):
    return ctypes.c_long.in_dll(_DRIVER, name)


def install(patch):
    for name in "registers", "wait_at_barrier":
        llvm.add_symbol(name, ctypes.addressof(variable(name)))
    real_launch = dispatcher._Kernel.launch

    def launch(kernel, arguments, blocks, threads, *rest):
        compiled = _compile(kernel)
        ctypes.memmove(ctypes.byref(variable("next_kernel")), ctypes.byref(compiled), ctypes.sizeof(compiled))
        launches.append(Launch(f"{kernel.py_func.__module__}.{kernel.py_func.__name__}", blocks, threads))
        return real_launch(kernel, arguments, blocks, threads, *rest)

    patch.setattr(dispatcher._Kernel, "launch", launch)


@functools.cache
def _compile(kernel):
    machine, barriers, texts = targets.host().machine(), itertools.count(), kernel._codelibrary.llvm_strs
    module = llvm.parse_assembly("\n".join(_device_library()))
    for text in texts:
        module.link_in(llvm.parse_assembly(_for_the_host(text, barriers)))
    module.link_in(llvm.parse_assembly(_entry(module.get_function(kernel.entry_name))))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for function in module.functions:
        if not function.is_declaration and function.name != "entry":
            function.linkage = "internal"
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    needed = [function.name for function in module.functions if function.is_declaration]
    assert all(name.startswith(("llvm.", "mem", "wait_at_barrier")) for name in needed), needed

    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    shared = [
        (engine.get_global_value_address(name), int(count) * _itemsize(element))
        for name, count, element in _SHARED_ARRAY.findall("\n".join(texts))
    ]
    compiled = _Kernel(engine.get_function_address("entry"), next(barriers) > 0, len(shared), tuple(shared))
    compiled.engine = engine  # It owns the code.
    return compiled


def _itemsize(element):
    return {"float": 4, "double": 8}.get(element) or int(element[1:]) // 8


def _for_the_host(text, barriers):
    """Each barrier gets a number, so that the driver can tell whether all threads wait at the same one."""
    for pattern, replacement in (
        (r'(?m)^(target |@"?llvm.used).*$', ""),
        (re.escape(f"call void {_BARRIER}"), lambda _: f"call void @wait_at_barrier(i32 {next(barriers)})"),
        (re.escape(f"declare void {_BARRIER}"), "declare void @wait_at_barrier(i32)"),
        (r"(llvm\.)?nvvm\.", "host."),
        (r" ?addrspace\(\d\)", ""),
        ("addrspacecast", "bitcast"),
        ("linkonce_odr", "weak_odr"),
        ("= (fmul|fadd|fsub) ", r"= \1 contract "),
    ):
        text = re.sub(pattern, replacement, text)
    return text


def _entry(kernel):
    """A function that takes the kernel's arguments as a launch has them: an array of pointers to their values."""
    kinds = [str(argument.type) for argument in kernel.arguments]
    loads = "".join(
        f"""%slot{number} = getelementptr ptr, ptr %arguments, i64 {number}
            %at{number} = load ptr, ptr %slot{number}
            %value{number} = load {kind}, ptr %at{number}
        """
        for number, kind in enumerate(kinds)
    )
    call = f'void @"{kernel.name}"({", ".join(f"{kind} %value{number}" for number, kind in enumerate(kinds))})'
    return f"declare {call}\ndefine void @entry(ptr %arguments) {{\n{loads}call {call}\nret void\n}}"


def _device_library():
    """What our kernels use of the GPU's special registers and of libdevice."""
    yield "@registers = external global [12 x i32]"
    for number, (register, axis) in enumerate(itertools.product(("tid", "ntid", "ctaid", "nctaid"), "xyz")):
        yield f"""define i32 @host.read.ptx.sreg.{register}.{axis}() {{
            %value = load i32, ptr getelementptr (i32, ptr @registers, i64 {number})
            ret i32 %value
        }}"""
    for kind, width, suffix in ("float", "f32", "f"), ("double", "f64", ""):
        for name, (intrinsic, count) in _MATHS.items():
            arguments = ", ".join(f"{kind} %value{number}" for number in range(count))
            yield f"""declare {kind} @llvm.{intrinsic}.{width}({arguments})
            define {kind} @__nv_{name}{suffix}({arguments}) {{
                %result = call {kind} @llvm.{intrinsic}.{width}({arguments})
                ret {kind} %result
            }}"""
    yield _FIND_FIRST_SET
