"""What `compress_model` chooses and refuses, and reading models with `load`."""

import contextlib
import io
import re
import warnings
import zipfile

import numpy as np
import pytest
from tflite_support import MODELS, Sketch, by_spec, few_values, lut, needs_extra, pack, real, spec_text, unpack

import tensorzip as tz
from tensorzip.formats.tflite import compress_model, container

pytestmark = [needs_extra, pytest.mark.filterwarnings("ignore:do not run this model")]

VALUES = few_values((8, 30, 10), "int8")


def load(model, **options):
    return tz.load(io.BytesIO(bytes(model)), **options)


def contents(item, buffers):
    """Everything in a model, with buffers by value."""
    if isinstance(item, list | np.ndarray):
        return [contents(each, buffers) for each in item]
    if not hasattr(item, "Pack"):
        return item
    fields = {name: contents(value, buffers) for name, value in vars(item).items() if name != "buffers"}
    if "buffer" in fields:
        fields["buffer"] = b"" if buffers[item.buffer].data is None else bytes(buffers[item.buffer].data)
    return fields


def dense_layer(weights, **options):
    sketch = Sketch()
    inputs = [-1, sketch.tensor(weights, **options), sketch.tensor(weights.ravel()[::-1], "bias")]
    return bytes(sketch.operator("FULLY_CONNECTED", inputs))


@pytest.mark.parametrize("name", MODELS)
def test_rewriting_drops_nothing(shared, name):
    data = real(shared, name)
    before, after = unpack(data), unpack(container.serialize(container.parse(data, to_rewrite=True)))
    assert contents(after, after.buffers) == contents(before, before.buffers)


@pytest.mark.parametrize("name", MODELS)
def test_lossless_models_load_alike_and_compress_no_further(shared, name):
    result = compress_model(shared / "tflite" / f"{name}.tflite", optimized_kernels=False)
    before, after = load(real(shared, name)), load(result.data)
    assert list(before) == [tensor.name for tensor in result.tensors]
    np.testing.assert_equal(after, before)
    assert compress_model(result.data, optimized_kernels=False).data == result.data


def test_buffers_are_aligned(shared):
    data = compress_model(real(shared, "person_detect"), bits=4, optimized_kernels=False).data
    buffers = [buffer.data for buffer in unpack(data).buffers[1:]]
    start = np.frombuffer(buffers[0].base, np.uint8).ctypes.data
    assert {(buffer.ctypes.data - start) % 16 for buffer in buffers} == {0}


def test_the_method_that_saves_most_is_chosen():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=4000).astype("float32")
    arrays = few_values(4000, "float32"), (noise * 3).astype("int8"), noise * (noise > 1), noise, VALUES[0, :4]
    sketch = Sketch()
    for values in arrays:
        sketch.output(np.abs(values))
    methods = [tensor.method for tensor in compress_model(bytes(sketch)).tensors]
    assert methods == ["lut 2-bit", "huffman", "pruning", None, None]


def test_the_output_is_never_larger():
    changed = set()
    for size in range(1, 200, 3):
        model = bytes(Sketch().output(few_values(size, "float32")))
        result = compress_model(model)
        changed.add(result.data != model)
        assert len(result.data) < len(model) if result.tensors[0].method else result.data == model
    assert changed == {False, True}


def test_only_weights_that_get_smaller_are_binned(shared):
    original = real(shared, "person_detect")
    result = compress_model(original, bits=4, optimized_kernels=False)
    before, after = load(original), load(result.data)
    changed = [tensor for tensor in result.tensors if not np.array_equal(before[tensor.name], after[tensor.name])]
    assert changed == [tensor for tensor in result.tensors if tensor.error]
    assert len(changed) > 5
    assert all(each.dtype == "int8" and each.compressed_nbytes < each.nbytes and each.error < 0.2 for each in changed)


@pytest.mark.parametrize("bits", [None, 2])
def test_pruning_goes_by_distance_from_the_zero_point(bits):
    points = np.array([[100], [-100]])
    weights = (points + np.random.default_rng(0).integers(-27, 28, (2, 2000))).astype("int8")
    model = dense_layer(weights, zero_points=points.ravel().tolist())
    after = load(compress_model(model, sparsity=0.5, bits=bits, optimized_kernels=False).data)
    assert (after["w"] == points)[abs(weights - points) < 13].all()
    assert (after["w"] == weights)[abs(weights - points) > 15].all() or len(np.unique(after["w"][0])) == 4
    np.testing.assert_array_equal(after["bias"], weights.ravel()[::-1])


def test_the_error_is_relative_and_nan_is_not_binned():
    weights = np.random.default_rng(0).normal(size=(20, 100)).astype("float32")
    result = compress_model(dense_layer(weights), bits=3, optimized_kernels=False)
    error = np.linalg.norm(load(result.data)["w"] - weights) / np.linalg.norm(weights)
    assert result.tensors[0].error == pytest.approx(error, rel=1e-4)
    weights[0, 0] = np.nan
    assert compress_model(dense_layer(weights), bits=3, optimized_kernels=False).data == dense_layer(weights)


@pytest.mark.parametrize(
    ("values", "options", "method", "cause"),
    [
        (VALUES, {}, lut(2, 0), "needs `per_tensor:`"),
        (VALUES, {"zero_points": [0] * 8}, lut(2), "needs `per_channel: {axis: 0}`"),
        (VALUES, {"zero_points": [0] * 10, "axis": 2}, lut(2, 0), "needs `per_channel: {axis: 2}`"),
        (VALUES, {"zero_points": [0] * 30, "axis": 1}, lut(2, 1), "quantized_dimension 1"),
        (VALUES, {"zero_points": [0], "axis": 2}, "pruning:", "quantized_dimension 2"),
        (VALUES, {"zero_points": [0] * 7}, "pruning:", "7 scales do not match"),
        (VALUES, {}, lut(1), "4 distinct values"),
        (VALUES, {"constant": False}, "huffman:", "not a constant"),
        (VALUES.astype("int16"), {"zero_points": [3]}, "pruning:", "only an int8"),
        (VALUES.astype("float32"), {}, "huffman:", "not float32"),
        *((VALUES.astype(t), {}, lut(2), f"decode {t}") for t in ("uint8", "uint16", "uint32", "float16", "float64")),
    ],
)
def test_what_the_runtime_would_get_wrong_is_refused(tmp_path, values, options, method, cause):
    with pytest.raises(tz.CompressionError, match=f"line 2 of the spec: tensor 0 .*{re.escape(cause)}"):
        by_spec(tmp_path, Sketch().output(values, **options), {0: method})


@pytest.mark.parametrize("method", [lut(7, 0), "pruning:"])
def test_person_detects_biases_are_refused(shared, tmp_path, method):
    with pytest.raises(tz.CompressionError, match="quantized_dimension 3"):
        by_spec(tmp_path, real(shared, "person_detect"), {33: method})


@pytest.mark.parametrize(
    ("operator", "position"),
    [("PAD", 1), ("TRANSPOSE", 1), ("STRIDED_SLICE", 3), ("FILL", 0), ("BROADCAST_TO", 1), ("CUSTOM", 0)],
)
def test_inputs_that_must_stay_constant(tmp_path, operator, position):
    sketch = Sketch()
    sketch.operator(operator, [-1] * position + [sketch.tensor(VALUES)], custom="ethos-u")
    if operator != "BROADCAST_TO":  # the others fit the deprecated field, which is all that older models fill
        sketch.model.operatorCodes[0].builtinCode = 0
    assert compress_model(bytes(sketch)).data == bytes(sketch)
    with pytest.raises(tz.CompressionError, match="stay constant"):
        by_spec(tmp_path, sketch, {0: "huffman:"})


@pytest.mark.parametrize(
    ("operator", "position", "dtype", "channels", "readers"),
    [
        ("FULLY_CONNECTED", 1, "int8", 1, "Xtensa Vision"),
        ("FULLY_CONNECTED", 1, "float32", 0, None),
        ("FULLY_CONNECTED", 1, "int8", 8, None),
        ("FULLY_CONNECTED", 2, "int32", 8, "CMSIS-NN and Xtensa Vision"),
        ("CONV_2D", 1, "int8", 8, "Xtensa Vision"),
        ("DEPTHWISE_CONV_2D", 2, "int32", 8, "Xtensa Vision"),
        ("SVDF", 1, "int8", 1, "CMSIS-NN"),
        ("SVDF", 1, "float32", 0, None),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", 5, "float32", 0, "CMSIS-NN and Xtensa"),
        ("ADD", 1, "int8", 1, None),
    ],
)
def test_what_optimized_kernels_read_early_must_be_asked_for(tmp_path, operator, position, dtype, channels, readers):
    sketch, values = Sketch(), VALUES.astype(dtype)
    sketch.operator(operator, [-1] * position + [sketch.tensor(values, zero_points=[0] * channels or None)])
    with warnings.catch_warnings(action="error"):
        default = compress_model(bytes(sketch))
    with pytest.warns(UserWarning, match=f"on the {readers} kernels") if readers else contextlib.nullcontext():
        asked = compress_model(bytes(sketch), optimized_kernels=False)
    assert asked.tensors[0].method
    assert default.data == (bytes(sketch) if readers else asked.data)
    if readers:
        assert default.tensors[0].reason == f"needed before it is decoded by {readers}"
        with pytest.raises(tz.CompressionError, match=f"line 2 of the spec: .* by {readers};.*optimized_kernels=False"):
            by_spec(tmp_path, sketch, {0: "pruning:"})


def test_shared_and_unused_data(tmp_path):
    sketch = Sketch().output(VALUES, "a").output(VALUES, "b")
    sketch.graph.tensors[1].buffer = sketch.graph.tensors[0].buffer
    sketch.tensor(VALUES + 1, "unused")
    assert [bool(tensor.method) for tensor in compress_model(bytes(sketch)).tensors] == [True, True, False]
    for index, cause in (0, "shares its data"), (2, "nothing uses it"):
        with pytest.warns(UserWarning, match=cause):
            assert by_spec(tmp_path, sketch, {index: "huffman:"}).data == bytes(sketch)
    sketch.operator("PAD", [-1, 1])
    assert compress_model(bytes(sketch)).data == bytes(sketch)


def test_a_model_that_would_lose_something_is_refused():
    def refuse(model, cause):
        np.testing.assert_array_equal(load(model)["w"], VALUES)
        with pytest.raises(tz.CompressionError, match=cause):
            compress_model(bytes(model))

    sketch = Sketch().output(VALUES)
    file = io.BytesIO(bytes(sketch))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat")
    refuse(file.getvalue(), "associated files")

    sketch.model.metadata = [sketch.s.MetadataT(name="OfflineMemoryAllocation")]
    refuse(sketch, "offline memory plan")

    sketch.model.buffers[1] = sketch.s.BufferT(offset=1024, size=VALUES.size)
    refuse(bytes(sketch).ljust(1024, b"\0") + VALUES.tobytes(), "outside its flatbuffer")

    class NewerOptions:
        def Pack(self, builder):
            builder.StartObject(30)
            builder.PrependInt32Slot(29, 1, 0)
            return builder.EndObject()

    for union_member, table in (1, "Conv2DOptions"), (250, "Operator"):
        sketch = Sketch().output(VALUES).operator("CONV_2D", [])
        vars(sketch.graph.operators[0]).update(builtinOptionsType=union_member, builtinOptions=NewerOptions())
        refuse(sketch, f"fields in {table} that")


def test_duplicate_and_missing_names_lose_no_tensor():
    sketch = Sketch()
    for number, name in enumerate(["w", "w", "w#0.1", None, "", "tensor_0_3", b"\xff"]):
        sketch.output(VALUES + number, name)
    for model in sketch, compress_model(bytes(sketch)).data:
        arrays = load(model)
        np.testing.assert_equal(list(arrays.values()), [VALUES + number for number in range(7)])
        assert list(arrays)[:5] == ["w", "w#0.1#0.1", "w#0.1", "tensor_0_3", "tensor_0_4"]


def test_packed_types_load_as_bytes_and_max_bytes_counts_decoded_ones():
    sketch = Sketch().output(VALUES)
    with pytest.raises(tz.LimitError):
        load(compress_model(bytes(sketch)).data, max_bytes=VALUES.nbytes - 1)
    sketch.graph.tensors[0].type = sketch.s.TensorType.INT4
    with pytest.warns(UserWarning, match="int4.*stored bytes"):
        assert load(sketch)["w"].tobytes() == VALUES.tobytes()


@pytest.mark.parametrize("method", [lut(2), "huffman:", "pruning:"])
@pytest.mark.parametrize("tensor", [0, 1], ids=["encoded", "ancillary"])
def test_data_that_is_cut_short_is_corrupt(tmp_path, method, tensor):
    model = unpack(by_spec(tmp_path, Sketch().output(VALUES * (VALUES > 0)), {0: method}).data)
    buffer = model.buffers[model.subgraphs[0].tensors[tensor].buffer]
    buffer.data = buffer.data[: len(buffer.data) // 2]
    with pytest.raises(tz.CorruptDataError, match="'w'"):
        load(pack(model))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_compressed", [False, True])
def test_damage_gets_only_our_errors(is_compressed):
    """A flatbuffer has no checksum, so some damage leaves another valid model."""
    data = dense_layer(few_values((2, 300), "int8", 16), zero_points=[1, 2])
    data = compress_model(data).data if is_compressed else data
    rng, outcomes = np.random.default_rng(0), 0
    for position in range(0, len(data), 3):
        damaged = bytearray(data)
        damaged[position] ^= rng.integers(1, 256)
        with contextlib.suppress(tz.TensorzipError):
            load(damaged, max_bytes=1 << 20)
        with contextlib.suppress(tz.CorruptDataError, tz.CompressionError):
            compress_model(damaged, bits=2, sparsity=0.5)
            outcomes += 1
    assert 0 < outcomes < len(data) // 3
    for size in range(0, len(data) - 4, 7):
        with pytest.raises(tz.CorruptDataError):
            compress_model(data[:size])


SPEC = spec_text({0: "lut:\n          index_bitwidth: 3\n          per_tensor:"})


@pytest.mark.parametrize(
    "text",
    [
        SPEC.replace("\n", "\r\n").encode(),
        SPEC.encode("utf-8-sig"),
        SPEC.encode("utf-16"),
        SPEC.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        ("# café\n---\n" + SPEC.replace("\n", "  # note\n")).encode("cp1252"),
        SPEC.replace("per_tensor:", "").encode(),
        SPEC.replace("subgraph: 0", "<<: {subgraph: 0}").encode(),
    ],
)
def test_spellings_of_a_spec(tmp_path, text):
    (tmp_path / "spec").write_bytes(text)
    assert compress_model(bytes(Sketch().output(VALUES)), spec=tmp_path / "spec").tensors[0].method == "lut 3-bit"


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        (SPEC, "# nothing", 1, "empty"),
        (SPEC, "tensors: []", 1, "at least one"),
        ("    tensor: 0", "\ttensor: 0", 3, "use spaces, not tabs"),
        ("tensor: 0", "tensor: \0", 3, "not YAML"),
        ("tensor: 0", "tensor: -1", 3, "whole number"),
        ("tensor: 0", "tensor: 5", 2, "no tensor 5"),
        ("tensor: 0", "subgraph: 0", 3, "twice"),
        ("    tensor: 0\n", "", 2, "needs `tensor:`"),
        ("lut", "zip", 5, "not 'zip'"),
        ("3", "8", 6, "from 1 to 7"),
        ("per_tensor:", "per_tensor: false", 7, "takes no value"),
        ("per_tensor:", "per_channel: 0", 7, "`axis:`"),
        ("per_tensor:", "per_tensor:\n          per_channel: {axis: 0}", 6, "not both"),
        ("per_tensor:", "per_tensor:\n      - huffman:", 5, "exactly one"),
        (SPEC, SPEC + SPEC.removeprefix("tensors:\n"), 8, "already on line 2"),
    ],
)
def test_a_wrong_spec_gets_its_line_and_cause(tmp_path, old, new, line, cause):
    (tmp_path / "spec").write_text(SPEC.replace(old, new))
    with pytest.raises(tz.CompressionError, match=f"^line {line} of the spec: .*{cause}"):
        compress_model(bytes(Sketch().output(VALUES)), spec=tmp_path / "spec")


@pytest.mark.parametrize("options", [{"bits": 8}, {"bits": 2.0}, {"sparsity": 50}, {"sparsity": "half"}], ids=str)
def test_wrong_arguments_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        compress_model(b"", **options)
