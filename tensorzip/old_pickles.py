"""A pickle names the module that its class was in. These modules of earlier releases lead to where each is now."""

import sys
from importlib import import_module
from types import ModuleType

_MOVED = {
    "codecs.tflm_huffman.HuffmanCompressor": "codecs.tflm.huffman.HuffmanCompressor",
    "codecs.tflm_lut.LutCompressor": "codecs.tflm.lut.LutCompressor",
    "codecs.tflm_pruning.PruningCompressor": "codecs.tflm.pruning.PruningCompressor",
    "color.pictures.Origin": "pictures.retired.Origin",
    "color.quantized.Quantized": "pictures.palettes.quantized.Quantized",
    "compressed_tensor.CompressedTensor": "tensor.compressed.CompressedTensor",
    "files.folder_tensors.NoTensorsError": "archive.reading.folder_tensors.NoTensorsError",
    "files.links.MissingBaseError": "archive.deltas.bases.MissingBaseError",
    "files.open_archive._reopen": "archive.reading.open_archive._reopen",
    "files.outputs.OutputExistsError": "archive.writing.outputs.OutputExistsError",
    "images.calibration.Calibration": "pictures.retired.Calibration",
    "images.loading.CutImageError": "pictures.reading.loading.CutImageError",
}
_GONE_PACKAGES = ("color", "files", "images")


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        if (found := _MOVED.get(f"{self.__name__.removeprefix('tensorzip.')}.{name}")) is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, name = found.rpartition(".")
        return getattr(import_module(f"tensorzip.{module}"), name)


def install() -> None:
    for module in (*_GONE_PACKAGES, *(name.rpartition(".")[0] for name in _MOVED)):
        sys.modules[f"tensorzip.{module}"] = _OldModule(f"tensorzip.{module}")
