"""A batch of images as a data set, in memory or in a file."""

import io
import multiprocessing
import operator

import ml_dtypes
import numpy as np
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


def saved_chunks(values, **options):
    tz.save(file := io.BytesIO(), {"x": values}, **options)
    stored = tz.open(file)["x"]
    if not options:
        assert_same(stored[len(values) // 2], values[len(values) // 2])
    return stored.chunks


def unrelated(*shape, dtype="u1"):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "together"),
    [
        ((12, 64, 64, 3), "u1", 1),
        ((12, 3, 64, 64), "u1", 1),
        ((12, 96, 96), "u2", 1),
        ((12, 160, 160), "?", 1),
        ((12, 3, 48, 48), "f4", 1),
        ((12, 3, 64, 64), ml_dtypes.bfloat16, 1),
        ((12, 1, 64, 64), "f4", 1),
        ((100, 32, 32, 3), "u1", 5),
        ((200, 28, 28), "u1", 20),
        ((4100, 1, 8, 8), "f2", 128),
    ],
)
def test_a_file_keeps_unrelated_images_apart_unless_they_are_tiny(shape, dtype, together):
    images = (unrelated(12, 20, 20) > 127).repeat(8, 1).repeat(8, 2) if dtype == "?" else unrelated(*shape, dtype=dtype)
    assert saved_chunks(images) == (together, *shape[1:])


@pytest.mark.parametrize("levels", [4, 16, 64])
def test_faint_noise_is_not_taken_for_a_video(levels):
    assert saved_chunks(unrelated(12, 64, 64, 3) % levels) == (1, 64, 64, 3)


@pytest.mark.parametrize("cut", range(4, 9))
def test_a_video_shares_its_chunks_wherever_its_scene_changes(cut):
    video = np.repeat(unrelated(2, 64, 64, 3), (cut, 12 - cut), axis=0)
    assert saved_chunks(video) == video.shape


@pytest.mark.parametrize("shape", [(64, 3, 32, 32), (192, 3, 16, 16), (3, 3, 96, 96), (8, 64, 128), (64, 64, 3, 3)])
def test_weights_are_not_taken_for_images(shape):
    assert saved_chunks(np.random.default_rng(0).standard_normal(shape, np.float32)) == shape


def test_a_bound_is_for_size_so_its_batch_stays_together():
    assert saved_chunks(unrelated(12, 3, 48, 48, dtype="f4"), abs_error=1) == (12, 3, 48, 48)
