"""TFLite Micro's three codecs, and the steps that prepare weights for them, on a million weights."""

import numpy as np

import tensorzip as tz


def _weights(dtype: str) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 25, (1000, 1000)).clip(-127, 127).astype(dtype)


class TflmCodecs:
    params = ["lut", "huffman", "pruning"]
    param_names = ["codec"]

    def setup(self, codec: str) -> None:
        weights = _weights("int8")
        self.array = {"lut": tz.bin_weights(weights, 4), "pruning": tz.prune_weights(weights, 0.8)}.get(codec, weights)
        self.data = tz.compress(self.array, codec=codec)
        tz.decompress(self.data)  # loads the kernels

    def time_compress(self, codec: str) -> None:
        tz.compress(self.array, codec=codec, threads=1)

    def time_decompress(self, _: str) -> None:
        tz.decompress(self.data, threads=1)

    def track_size(self, _: str) -> int:
        return len(self.data)

    track_size.unit = "bytes"


class LutEncoding:
    params = [["tensorzip", "peer tflite-micro"], ["int8", "float32"], [None, 0, 1]]
    param_names = ["contender", "dtype", "axis"]

    def setup(self, contender: str, dtype: str, axis: int | None) -> None:
        array = tz.bin_weights(_weights(dtype), 4, axis)
        if contender == "tensorzip":
            self.encode = lambda: tz.codecs.LutCompressor(4, axis).compress(array)
            self.encode()  # loads the kernels
            return
        try:
            from tflite_micro.tensorflow.lite.micro.compression import lut, model_editor, spec
            from tflite_micro.tensorflow.lite.micro.python.schema_py_generated import TensorType
        except ImportError:
            raise NotImplementedError("tflite-micro is not installed") from None  # asv's way to skip
        tensor = model_editor.Tensor(shape=array.shape, dtype=getattr(TensorType, dtype.upper()), data=array)
        method = spec.LookUpTableCompression(4, spec.PerTensor() if axis is None else spec.PerChannel(axis))
        self.encode = lambda: lut.LutCompressor().compress(tensor, method)

    def time_encode(self, *_: object) -> None:
        self.encode()


class BinWeights:
    params = [["int8", "float32"], [4, 7], [None, 0]]
    param_names = ["dtype", "bits", "axis"]

    def setup(self, dtype: str, *_: object) -> None:
        self.array = _weights(dtype)
        tz.bin_weights(self.array[0], 1)  # loads the kernels

    def time_bin(self, _: str, bits: int, axis: int | None) -> None:
        tz.bin_weights(self.array, bits, axis, threads=1)
