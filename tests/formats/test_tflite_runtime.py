"""What we write, judged by TFLite Micro's own interpreter and encoder."""

import io

import numpy as np
import pytest
from tflite_support import (
    MODELS,
    Sketch,
    by_spec,
    few_values,
    infer,
    lut,
    needs_extra,
    needs_runtime,
    pack,
    real,
    spec_text,
    unpack,
)

import tensorzip as tz
from tensorzip.formats.tflite import compress_model

pytestmark = [
    needs_extra,
    needs_runtime,
    pytest.mark.filterwarnings("ignore:the spec makes the model larger", "ignore:do not run this model"),
]

DTYPES = ["float32", "int8", "int16", "int32", "int64", "bool"]
SHAPE = (3, 67, 5)  # no channel ends on a byte
AXES = [None, 0, 2]


def constant(values, axis, zero_points=None):
    return Sketch().output(
        values, zero_points=zero_points or (axis is not None and [0] * SHAPE[axis]) or None, axis=axis or 0
    )


def assert_decodes(result, values):
    assert result.tensors[0].method
    assert infer(result.data) == [values.tobytes()]
    [loaded] = tz.load(io.BytesIO(result.data)).values()
    assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (values.dtype, values.shape, values.tobytes())


def with_weights(original, arrays):
    """The same model, uncompressed, with other values."""
    model = unpack(original)
    for tensor in model.subgraphs[0].tensors:
        if (values := arrays.get(tensor.name.decode())) is not None:
            model.buffers[tensor.buffer].data = values.ravel().view(np.uint8)
    return pack(model)


def decode_inputs(data):
    model = unpack(data)
    [graph] = model.subgraphs
    return [bytes(model.buffers[graph.tensors[index].buffer].data) for index in graph.operators[0].inputs]


@pytest.mark.parametrize("axis", AXES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_lut_of_every_width(tmp_path, dtype, axis):
    for bits in range(1, 8):
        values = few_values(SHAPE, dtype, 2**bits)
        assert_decodes(by_spec(tmp_path, constant(values, axis), {0: lut(bits, axis)}), values)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("axis", AXES)
@pytest.mark.parametrize("dtype", DTYPES[:-1])  # upstream does not encode bool
def test_lut_bytes_equal_upstreams(tmp_path, dtype, axis):
    from tflite_micro import compression

    for bits in range(1, 8):
        model, methods = constant(few_values(SHAPE, dtype, max(2**bits - 1, 2)), axis), {0: lut(bits, axis)}
        theirs = compression.compress(bytes(model), compression.parse_yaml(spec_text(methods)))
        assert decode_inputs(by_spec(tmp_path, model, methods).data) == decode_inputs(bytes(theirs))


@pytest.mark.parametrize("axis", AXES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_pruning(tmp_path, dtype, axis):
    for values in few_values(SHAPE, dtype), np.zeros(SHAPE, dtype), np.ones(SHAPE, dtype):
        assert_decodes(by_spec(tmp_path, constant(values, axis), {0: "pruning:"}), values)


@pytest.mark.parametrize(("axis", "zero_points"), [(None, [-2]), (0, [1, -2, 0]), (2, [2, 1, 0, -1, -128])])
def test_pruning_to_zero_points(tmp_path, axis, zero_points):
    values = np.random.default_rng(0).integers(-2, 3, SHAPE).astype("int8")
    result = by_spec(tmp_path, constant(values, axis, zero_points), {0: "pruning:"})
    assert_decodes(result, values)
    kept = np.count_nonzero(np.moveaxis(values, axis or 0, -1) != zero_points)
    assert len(decode_inputs(result.data)[1]) == 16 + kept


@pytest.mark.parametrize("axis", [*AXES, 1])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_huffman(tmp_path, dtype, axis):
    for spread in 0, 1, 20, 5000:
        values = np.random.default_rng(0).laplace(-3, spread, SHAPE).astype("int64").astype(dtype)
        assert_decodes(by_spec(tmp_path, constant(values, axis), {0: "huffman:"}), values)


@pytest.mark.parametrize("method", [lut(3), "pruning:"])
def test_negative_zero_and_nan_keep_their_bits(tmp_path, method):
    values = np.array([0, 1 << 31, 0x7FC00000, 0xFFC00123, 0x7F800000, 1] * 9, "u4").view("float32")
    assert_decodes(by_spec(tmp_path, constant(values, None), {0: method}), values)


def test_a_scalar(tmp_path):
    result = by_spec(tmp_path, constant(np.array(7, "int16"), None), {0: lut(1)})
    assert infer(result.data) == [b"\7\0"]
    assert tz.load(io.BytesIO(result.data))["w"].shape == ()


@pytest.mark.parametrize("name", MODELS)
def test_lossless_models_give_identical_outputs(shared, name):
    original = real(shared, name)
    result = compress_model(original, optimized_kernels=False)
    assert len(result.data) <= len(original)
    assert (len(result.data) < len(original)) == any(tensor.method for tensor in result.tensors)
    assert infer(result.data, 20) == infer(original, 20)


@pytest.mark.parametrize("name", MODELS)
def test_models_give_identical_outputs_with_every_weight_decoded(shared, tmp_path, name):
    """Little in them pays to compress, so a spec forces it. Two have only the deprecated operator codes."""
    original = real(shared, name)
    weights = [tensor for tensor in compress_model(original).tensors if len(tensor.shape) > 1]
    methods = {w.index: "huffman:" if w.dtype == "int8" else "pruning:" for w in weights}
    result = by_spec(tmp_path, original, methods, optimized_kernels=False)
    assert sum(bool(tensor.method) for tensor in result.tensors) == len(weights) > 0
    assert infer(result.data, 20) == infer(original, 20)


@pytest.mark.parametrize("options", [{"bits": 4}, {"sparsity": 0.7}, {"bits": 3, "sparsity": 0.5}], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_lossy_models_equal_the_same_weights_uncompressed(shared, name, options):
    original = real(shared, name)
    result = compress_model(original, **options, optimized_kernels=False)
    assert len(result.data) < len(original) * (0.8 if name == "person_detect" else 1)
    assert infer(result.data, 5) == infer(with_weights(original, tz.load(io.BytesIO(result.data))), 5)


@pytest.mark.parametrize("name", MODELS)
def test_the_extra_arena_suffices(shared, capfd, name):
    from tflite_micro import runtime

    def arena(data):
        runtime.Interpreter.from_bytes(data, arena_size=2_000_000).print_allocations()
        return int(capfd.readouterr().err.partition("Arena allocation total")[2].split()[0])

    original = real(shared, name)
    result = compress_model(original, bits=4, optimized_kernels=False)
    assert 0 < arena(result.data) - arena(original) <= result.extra_arena_bytes


def test_each_reader_gets_its_own_decode():
    sketch, values = Sketch(), few_values((40, 50), "float32")
    shared, other = sketch.tensor(values), sketch.tensor(values + 1, "other")
    first, second = (sketch.tensor(values, name, constant=False) for name in "ab")
    sketch.operator("ADD", [shared, other], [first]).operator("ADD", [shared, shared], [second])
    sketch.graph.outputs = [first, second, shared]
    outputs = [sketch.s.TensorMapT(name="w", tensorIndex=shared)]
    sketch.model.signatureDefs = [sketch.s.SignatureDefT(outputs=outputs)]
    data = compress_model(bytes(sketch)).data
    assert infer(data) == [(2 * values + 1).tobytes(), (2 * values).tobytes(), values.tobytes()]
    model = unpack(data)
    [graph] = model.subgraphs
    assert [(each.opcodeIndex, len(each.outputs)) for each in graph.operators] == [
        (2, 2),
        (0, 1),
        (2, 1),
        (1, 1),
        (2, 1),
    ]
    assert model.signatureDefs[0].outputs[0].tensorIndex == graph.outputs[2] != shared


@pytest.mark.filterwarnings("ignore")
def test_we_read_what_upstream_writes():
    from tflite_micro import compression

    values = few_values(SHAPE, "int8")
    theirs = compression.compress(bytes(constant(values, 2)), compression.parse_yaml(spec_text({0: lut(2, 2)})))
    np.testing.assert_array_equal(tz.load(io.BytesIO(theirs))["w"], values)


@pytest.mark.parametrize("condition", [True, False])
def test_branches_decode_their_own_constants(condition):
    sketch, values = Sketch(), few_values(999, "float32")
    result = sketch.tensor(values, "result", constant=False)
    sketch.operator("IF", [sketch.tensor(np.array([condition]), "condition")], [result]).graph.outputs = [result]
    [operator] = sketch.graph.operators
    operator.builtinOptionsType = sketch.s.BuiltinOptions.IfOptions
    operator.builtinOptions = sketch.s.IfOptionsT(thenSubgraphIndex=1, elseSubgraphIndex=2)
    for branch in values + 1, values:
        sketch.graph = sketch.s.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        sketch.model.subgraphs.append(sketch.output(branch).graph)
    compressed = compress_model(bytes(sketch))
    assert [tensor.subgraph for tensor in compressed.tensors if tensor.method] == [1, 2]
    assert infer(compressed.data) == [(values + condition).tobytes()]
