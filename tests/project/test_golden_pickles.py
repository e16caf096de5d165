"""Pickles that a release made, by scripts/add_golden_pickles.py, name classes where that release had them."""

import pickle

import numpy as np
import torch
from add_golden_pickles import ERRORS, FOLDER, PALETTE, VALUES
from support import assert_same

import tensorzip as tz
from tensorzip.integrations.numcodecs import Tensorzip
from tensorzip.integrations.zarr import TensorzipCodec


def released(name):
    return pickle.loads((FOLDER / "0.1.0" / f"{name}.pickle").read_bytes())


def test_compressed_tensors():
    array, tensor, picture = released("compressed-tensors")
    assert type(array) is tz.CompressedTensor
    assert_same(array[1:], VALUES[1:])
    assert torch.equal(tensor.decompress(), torch.tensor(VALUES))
    assert_same(np.asarray(picture.decompress()), PALETTE[VALUES])


def test_quantized_images():
    single, listed, batch = released("quantized")
    for image in single, listed[0], batch[0]:
        assert_same(image.to_array(), PALETTE[VALUES])
    assert single.to_pil().info["icc_profile"]


def test_codecs():
    fresh = [tz.codecs.LutCompressor(3, 0), tz.codecs.HuffmanCompressor(), tz.codecs.PruningCompressor(1)]
    for old, new in zip(released("codecs"), fresh, strict=True):
        assert tz.compress(VALUES, codec=old) == tz.compress(VALUES, codec=new)
    assert released("compression-result") == tz.codecs.CompressionResult(b"data", b"table")


def test_errors():
    assert [(type(error), str(error)) for error in released("errors")] == [(getattr(tz, n), "why") for n in ERRORS]


def test_integrations():
    old_numcodecs, old_zarr = released("integrations")
    assert old_numcodecs.get_config() == Tensorzip(2, "HW").get_config()
    assert old_zarr.to_dict() == TensorzipCodec(2, "HW").to_dict()
    assert_same(tz.decompress(old_numcodecs.encode(VALUES)), VALUES)


def test_caffe_layers():
    [layer] = released("caffe-layers")
    assert_same(layer.blobs[0], VALUES.astype("f4"))


def test_paddle_parameters():
    [weights] = released("paddle-parameters").values()
    assert_same(weights, VALUES.T.astype("f4"))
