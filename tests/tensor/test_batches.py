"""A `CompressedTensor` of images as a data set."""

import multiprocessing
import operator

import pytest
from samples import batch
from support import assert_same

import tensorzip as tz
from tensorzip.tensor import decoding


@pytest.mark.parametrize("quality", [0, 1, 2])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "NHW"])
def test_one_image_decodes_one_chunk_that_holds_no_other(monkeypatch, layout, quality):
    images = {"NHWC": batch(9), "NCHW": batch(9).transpose(0, 3, 1, 2), "NHW": batch(9)[..., 1]}[layout]
    store, decoded, decode = tz.CompressedTensor(images, quality), [], decoding.decode_chunk

    def counting(frame, number, out, *rest):
        decoded.append(out.size)
        decode(frame, number, out, *rest)

    monkeypatch.setattr(decoding, "decode_chunk", counting)
    for index in (0, 5, -1):
        assert_same(store[index], images[index])
    assert decoded == [images[0].size] * 3
    assert store.ratio > 1.1
    assert_same(store.decompress(), images)


def test_compress_lets_small_images_share_a_chunk():
    assert tz.info(tz.compress(batch(9)))["chunk_shape"] == (9, 32, 32, 3)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_workers(method):
    images, indices = batch(12, 64), [7, 0, 11, slice(2, 9)]
    store = tz.CompressedTensor(images, threads=2)
    assert_same(store.decompress(), images)  # The parent's threads are running when it forks.
    with multiprocessing.get_context(method).Pool(2) as pool:
        found = pool.starmap_async(operator.getitem, [(store, index) for index in indices]).get(300)
    for index, part in zip(indices, found, strict=True):
        assert_same(part, images[index])
