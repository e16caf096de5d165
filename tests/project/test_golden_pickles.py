"""Pickles that a release made, by scripts/add_golden_pickles.py, name classes where that release had them."""

import functools
import pickle

import numpy as np
import pytest
import torch
from add_golden_pickles import ERRORS, FOLDER, PALETTE, SPECIFIC_ERRORS, VALUES
from support import assert_same
from torch.distributed import checkpoint

import tensorzip as tz
from tensorzip.integrations.numcodecs import Tensorzip
from tensorzip.integrations.zarr import TensorzipCodec


def unpickle(release, name):
    return pickle.loads((FOLDER / release / f"{name}.pickle").read_bytes())


@pytest.fixture(params=["0.1.0", "0.2.0"])
def released(request):
    return functools.partial(unpickle, request.param)


def test_compressed_tensors(released):
    array, tensor, picture = released("compressed-tensors")
    assert type(array) is tz.CompressedTensor
    assert_same(array[1:], VALUES[1:])
    assert torch.equal(tensor.decompress(), torch.tensor(VALUES))
    assert_same(np.asarray(picture.decompress()), PALETTE[VALUES])


def test_quantized_images(released):
    single, listed, batch = released("quantized")
    for image in single, listed[0], batch[0]:
        assert_same(image.to_array(), PALETTE[VALUES])
    assert single.to_pil().info["icc_profile"]


def test_codecs(released):
    fresh = [tz.codecs.LutCompressor(3, 0), tz.codecs.HuffmanCompressor(), tz.codecs.PruningCompressor(1)]
    for old, new in zip(released("codecs"), fresh, strict=True):
        assert tz.compress(VALUES, codec=old) == tz.compress(VALUES, codec=new)
    assert released("compression-result") == tz.codecs.CompressionResult(b"data", b"table")


def test_errors(released):
    assert [(type(error), str(error)) for error in released("errors")] == [(getattr(tz, n), "why") for n in ERRORS]


def test_integrations(released):
    old_numcodecs, old_zarr = released("integrations")
    assert old_numcodecs.get_config() == Tensorzip(2, "HW").get_config()
    assert old_zarr.to_dict() == TensorzipCodec(2, "HW").to_dict()
    assert_same(tz.decompress(old_numcodecs.encode(VALUES)), VALUES)


def test_caffe_layers(released):
    [layer] = released("caffe-layers")
    assert_same(layer.blobs[0], VALUES.astype("f4"))


def test_paddle_parameters(released):
    [weights] = released("paddle-parameters").values()
    assert_same(weights, VALUES.T.astype("f4"))


def test_open_archives():
    archive, delta, tensor = unpickle("0.2.0", "open-archives")
    assert archive.metadata == {"step": 1}
    for stored in archive["values"], delta["values"], tensor:
        assert_same(stored[...], VALUES)


def test_a_url():
    url = unpickle("0.2.0", "url")
    assert (str(url), url.options) == ("memory://folder/model.tzip", {"option": 1})


def test_integrations_with_a_bound():
    old_numcodecs, old_zarr = unpickle("0.2.0", "bounded-integrations")
    assert old_numcodecs.get_config() == Tensorzip(abs_error=0.5).get_config()
    assert old_zarr.to_dict() == TensorzipCodec(abs_error=0.5).to_dict()


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_checkpoint_storage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plug_in, writer, reader = unpickle("0.2.0", "checkpoint-storage")
    plug_in.save_checkpoint({"epoch": 3}, "last.ckpt")
    assert plug_in.load_checkpoint("last.ckpt") == {"epoch": 3}
    checkpoint.save({"w": torch.ones(3)}, checkpoint_id="saved", storage_writer=writer, no_dist=True)
    checkpoint.load(state := {"w": torch.zeros(3)}, checkpoint_id="saved", storage_reader=reader, no_dist=True)
    assert state["w"].tolist() == [1, 1, 1]


def test_a_tflite_model():
    model = unpickle("0.2.0", "tflite-model")
    assert (model.data, model.extra_arena_bytes, model.tensors[0].method) == (b"model", 256, "lut")


def test_specific_errors():
    assert tuple(map(type, unpickle("0.2.0", "specific-errors"))) == SPECIFIC_ERRORS
