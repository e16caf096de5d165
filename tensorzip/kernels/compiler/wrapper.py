"""The built-in function through which Python calls a kernel, as LLVM IR on Python's stable ABI.

It takes the arguments' buffers, releases the GIL, calls the kernel and boxes the result. If the arguments do not fit,
it passes them on to its `self`, which is the next overload.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from tensorzip.kernels.runtime import overloads
from tensorzip.kernels.runtime.overloads import Overload

_INT, _INT64, _VOID, _OBJECT = ir.IntType(32), ir.IntType(64), ir.VoidType(), cgutils.voidptr_t
_NULL = _OBJECT(None)
_PY_BUFFER = ir.LiteralStructType([_OBJECT, _OBJECT, _INT64, _INT64, _INT, _INT, *[_OBJECT] * 5])
_BUF, _LEN, _ITEMSIZE = 0, 2, 3  # Its fields.
_PYBUF_SIMPLE, _METH_VARARGS = 0, 1


def build(overload: Overload, compiled: Any) -> Any:
    """A module whose function `overload.name` takes the next overload, and returns the built-in function."""
    module = compiled.target_context.create_module(overload.name)
    wrapper = ir.Function(module, ir.FunctionType(_OBJECT, [_OBJECT, _OBJECT]), "wrapper")
    _Wrapper(wrapper, compiled).write(overload.parameters)

    bind = ir.Function(module, ir.FunctionType(_OBJECT, [_OBJECT]), overload.name)
    builder = ir.IRBuilder(bind.append_basic_block())
    fields = [_text(module, overload.kernel), wrapper.bitcast(_OBJECT), _INT(_METH_VARARGS), _NULL]
    method = cgutils.global_constant(module, "method", ir.Constant.literal_struct(fields))
    builder.ret(_call(builder, "PyCFunction_NewEx", _OBJECT, method, bind.args[0], _NULL))
    return module


class _Wrapper:
    def __init__(self, function: Any, compiled: Any) -> None:
        self._next_overload, self._arguments = function.args
        self._builder, self._compiled = ir.IRBuilder(function.append_basic_block()), compiled
        self._buffers: list[Any] = []

    def write(self, parameters: Sequence[str]) -> None:
        builder, context, signature = self._builder, self._compiled.target_context, self._compiled.signature
        self._pass_on_unless(self._call("PyTuple_Size", _INT64, self._arguments), len(parameters))
        values = [self._unbox(number, parameter) for number, parameter in enumerate(parameters)]
        self._fail_if(cgutils.is_not_null(builder, self._call("PyErr_Occurred", _OBJECT)))

        thread = self._call("PyEval_SaveThread", _OBJECT)
        kernel = context.declare_function(builder.module, self._compiled.fndesc)
        status, result = context.call_conv.call_function(builder, kernel, signature.return_type, signature.args, values)
        self._call("PyEval_RestoreThread", _VOID, thread)
        self._release_buffers()

        with cgutils.if_unlikely(builder, status.is_error):
            error = builder.load(ir.GlobalVariable(builder.module, _OBJECT, "PyExc_IndexError"))
            self._call("PyErr_SetString", _VOID, error, _text(builder.module, "a kernel went outside its buffer"))
            builder.ret(_NULL)
        builder.ret(self._box(result, types.unliteral(signature.return_type)))

    def _unbox(self, number: int, parameter: str) -> Any:
        builder, argument = self._builder, self._call("PyTuple_GetItem", _OBJECT, self._arguments, _INT64(number))
        if parameter == "int":
            return self._call("PyLong_AsUnsignedLongLongMask", _INT64, argument)
        if parameter == "float":
            return self._call("PyFloat_AsDouble", ir.DoubleType(), argument)
        if parameter == "bool":
            return builder.icmp_signed(">", self._call("PyObject_IsTrue", _INT, argument), _INT(0))
        buffer = cgutils.alloca_once(builder, _PY_BUFFER)
        self._fail_if(
            cgutils.is_true(builder, self._call("PyObject_GetBuffer", _INT, argument, buffer, _INT(_PYBUF_SIMPLE)))
        )
        self._buffers.append(buffer)
        start, nbytes, itemsize = (
            builder.load(cgutils.gep_inbounds(builder, buffer, 0, field)) for field in (_BUF, _LEN, _ITEMSIZE)
        )
        self._pass_on_unless(itemsize, overloads.itemsize(parameter))
        return cgutils.make_anonymous_struct(builder, [start, start, builder.gep(start, [nbytes])])

    def _box(self, result: Any, kind: Any) -> Any:
        builder, context = self._builder, self._compiled.target_context
        if kind == types.boolean:
            return self._call("PyBool_FromLong", _OBJECT, builder.zext(result, _INT64))
        is_tuple = isinstance(kind, types.BaseTuple)
        items = list(zip(cgutils.unpack_tuple(builder, result), kind, strict=True)) if is_tuple else [(result, kind)]
        codes, values = "", []
        for value, item in () if kind == types.none else items:
            code, wide = ("d", types.float64) if isinstance(item, types.Float) else ("L", types.int64)
            codes += code
            values.append(context.cast(builder, value, item, wide))
        prototype = ir.FunctionType(_OBJECT, [_OBJECT], var_arg=True)
        build_value = cgutils.get_or_insert_function(builder.module, prototype, "Py_BuildValue")
        return builder.call(build_value, [_text(builder.module, f"({codes})" if is_tuple else codes), *values])

    def _pass_on_unless(self, found: Any, expected: int | None) -> None:
        with self._builder.if_then(self._builder.icmp_signed("!=", found, _INT64(expected))):
            self._release_buffers()
            self._builder.ret(self._call("PyObject_Call", _OBJECT, self._next_overload, self._arguments, _NULL))

    def _fail_if(self, has_raised: Any) -> None:
        with cgutils.if_unlikely(self._builder, has_raised):
            self._release_buffers()
            self._builder.ret(_NULL)

    def _release_buffers(self) -> None:
        for buffer in self._buffers:
            self._call("PyBuffer_Release", _VOID, buffer)

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        return _call(self._builder, name, result, *arguments)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def _text(module: Any, text: str) -> Any:
    array = cgutils.make_bytearray(text.encode() + b"\0")
    return cgutils.global_constant(module, module.get_unique_name("text"), array).bitcast(_OBJECT)
