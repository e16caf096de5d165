"""Small TensorFlow Lite models, and TFLite Micro's own interpreter to run them."""

from importlib.util import find_spec

import numpy as np
import pytest

from tensorzip.formats.tflite import compress_model, schema

MODELS = ("hello_world_float", "micro_speech_quantized", "person_detect", "trained_lstm")

needs_extra = pytest.mark.skipif(not find_spec("ai_edge_litert"), reason="the tflite extra is not installed")
needs_runtime = pytest.mark.skipif(not find_spec("tflite_micro"), reason="tflite-micro (test extra) is not installed")


def real(shared, name):
    return (shared / "tflite" / f"{name}.tflite").read_bytes()


def unpack(data):
    return schema.classes().ModelT.InitFromPackedBuf(schema.Source(data))


def pack(model):
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Sketch:
    """A model of one subgraph, put together a tensor and an operator at a time."""

    def __init__(self):
        self.s = s = schema.classes()
        self.graph = s.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = s.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[s.BufferT()])

    def tensor(self, values, name="w", *, constant=True, zero_points=None, axis=0):
        kind = getattr(self.s.TensorType, values.dtype.name.upper())
        table = self.s.TensorT(shape=list(values.shape), type=kind, name=name)
        if constant:
            table.buffer = len(self.model.buffers)
            self.model.buffers.append(self.s.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        if zero_points is not None:
            scales = [0.5] * len(zero_points)
            table.quantization = self.s.QuantizationParametersT(scale=scales, zeroPoint=zero_points)
            table.quantization.quantizedDimension = axis
        self.graph.tensors.append(table)
        return len(self.graph.tensors) - 1

    def output(self, values, name="w", **options):
        self.graph.outputs.append(self.tensor(values, name, **options))
        return self

    def operator(self, name, inputs, outputs=(), custom=None):
        number = getattr(self.s.BuiltinOperator, name)
        code = self.s.OperatorCodeT(builtinCode=number, deprecatedBuiltinCode=min(number, 127), customCode=custom)
        operator = self.s.OperatorT(opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=list(outputs))
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return self

    def __bytes__(self):
        return pack(self.model)


def few_values(shape, dtype, count=4):
    rng = np.random.default_rng(count)
    if dtype == "bool":
        return rng.random(shape) < 0.3
    lowest = -128 if dtype == "int8" else -30_000
    levels = np.append(0, rng.choice(np.arange(lowest, -lowest), count - 1, replace=False))
    return rng.choice(levels, shape).astype(dtype)


def lut(bits, axis=None):
    mode = "per_tensor: " if axis is None else f"per_channel: {{axis: {axis}}}"
    return f"lut: {{index_bitwidth: {bits}, {mode}}}"


def spec_text(methods):
    return "tensors:\n" + "".join(
        f"  - subgraph: 0\n    tensor: {index}\n    compression:\n      - {method}\n"
        for index, method in methods.items()
    )


def by_spec(folder, model, methods, **options):
    (folder / "spec.yaml").write_text(spec_text(methods))
    return compress_model(bytes(model), spec=folder / "spec.yaml", **options)


def infer(data, times=1, arena_size=2_000_000):
    """The bytes of every output, for random inputs that are the same at each call."""
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_size)
    graph, rng, outputs = unpack(data).subgraphs[0], np.random.default_rng(0), []
    for _ in range(times):
        for index in range(len(graph.inputs)):
            details = interpreter.get_input_details(index)
            scale = 127 if details["dtype"] == np.int8 else 1
            interpreter.set_input((scale * rng.uniform(-1, 1, details["shape"])).astype(details["dtype"]), index)
        interpreter.invoke()
        outputs += [interpreter.get_output(index).tobytes() for index in range(len(graph.outputs))]
    return outputs
