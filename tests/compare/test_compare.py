import gzip
import io
import os
from pathlib import Path
from types import SimpleNamespace

import imagecodecs
import ml_dtypes
import numpy as np
import pytest
import zstandard
from PIL import Image

import tensorzip as tz
from tensorzip.compare import measure as measuring
from tensorzip.compare import peers, plot, table
from tensorzip.compare.inputs import Source, find_files, open_source
from tensorzip.compare.measure import Report, Row, measure, total
from tensorzip.compare.methods import Method
from tensorzip.errors import CompressionError, TensorzipError
from tensorzip.pictures.reading import png

PIXELS = np.random.default_rng(0).integers(0, 3, (20, 30, 3), np.uint8).cumsum(axis=1, dtype=np.uint8)


def sizes(report):
    return {row.method: row.compressed_bytes for row in report.rows}


def report_of(*rows, name="file"):
    return Report(name, "uint8 (9,)", 1, list(rows), [])


def test_rows_are_what_their_names_say():
    Image.fromarray(PIXELS).save(webp := io.BytesIO(), "WEBP", lossless=True)
    assert sizes(measure("image", Source({"tensor": PIXELS}, is_image=True))) == {
        "raw": PIXELS.nbytes,
        "gzip": len(gzip.compress(PIXELS.tobytes(), 6, mtime=0)),
        "zstd": len(zstandard.compress(PIXELS.tobytes(), 3)),
        "Blosc2": len(imagecodecs.blosc2_encode(PIXELS.tobytes(), 5, compressor="zstd", shuffle=1, typesize=1)),
        "PNG": len(png.encode(PIXELS)),
        "QOI": len(imagecodecs.qoi_encode(PIXELS)),
        "WebP lossless": webp.tell(),
        **{f"JPEG XL effort {e}": len(imagecodecs.jpegxl_encode(PIXELS, lossless=True, effort=e)) for e in (1, 7)},
        **{f"tensorzip PNG quality {quality}": len(tz.to_png(PIXELS, quality)) for quality in (1, 2)},
        "zlib": len(tz.compress(PIXELS, codec="zlib")),
        "Sub + zlib": len(tz.compress(PIXELS, apply_sub_filter=True, axis=1, codec="zlib")),
        **{f"tensorzip quality {quality}": len(tz.compress(PIXELS, quality)) for quality in (0, 1, 2)},
    }


def test_a_checkpoint_is_the_sum_of_its_tensors_however_awkward():
    arrays = [
        np.array(np.nan),
        np.zeros(25, "f4"),
        np.arange(6).astype(ml_dtypes.bfloat16),
        np.arange(6, dtype=">u2").reshape(2, 3).T,
        np.arange(3).astype("M8[s]"),
        np.ones(3, np.dtype([("flag", "?"), ("value", "f4")], align=True)),
        np.array(["a", "bcd"]),
    ]
    report = measure("model", Source({str(i): array for i, array in enumerate([*arrays, np.empty((0, 3))])}))
    assert report.description.startswith("8 tensors")
    assert sizes(report)["raw"] == sum(array.nbytes for array in arrays)
    assert sizes(report)["tensorzip quality 1"] == sum(len(tz.compress(array)) for array in arrays)
    assert "PNG" not in sizes(report)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
@pytest.mark.parametrize("size", [(1, 1), (3, 4), (4, 1), (2, 30), (1, 16_384)])
def test_peers_run_wherever_they_are_exact(monkeypatch, size, channels, dtype):
    monkeypatch.setattr(measuring, "_ROUNDS", 1)
    pixels = np.random.default_rng(0).integers(256, size=size + channels).astype(dtype)
    if channels in ((2,), (4,)):
        pixels[0, ::2, -1] = 0  # with colours under it
    names = sizes(measure("image", Source({"tensor": pixels}, is_image=True), threads=2))
    assert names.keys() >= {"zstd", "Blosc2", "tensorzip PNG quality 1", "JPEG XL effort 1", "JPEG XL effort 7"}
    assert ("QOI" in names) == (dtype == "u1" and channels in ((3,), (4,)))
    assert ("WebP lossless" in names) == (dtype == "u1" and max(size) < 16_384)


def test_a_peer_that_is_not_installed_has_no_row(monkeypatch):
    for name in ("BLOSC2", "QOI", "JPEGXL"):
        monkeypatch.setattr(imagecodecs, name, SimpleNamespace(available=False))
    names = sizes(measure("image", Source({"tensor": PIXELS}, is_image=True)))
    assert not names.keys() & {"Blosc2", "QOI", "JPEG XL effort 1"}


def test_a_peer_that_cannot_hold_every_tensor_is_left_out(monkeypatch):
    monkeypatch.setattr(peers, "_MOST_BLOSC_BYTES", 100)
    report = measure("model", Source({"small": np.ones(2), "large": np.ones(50), "wide": np.ones(1, "U99")}))
    assert "Blosc2" not in sizes(report)
    assert report.notes == ["Blosc2 is left out, as it cannot hold every tensor"]


def test_a_float_image_has_no_png_row():
    assert "PNG" not in sizes(measure("image", Source({"tensor": np.ones((4, 4), "f4")}, is_image=True)))


@pytest.mark.parametrize("tensors", [{}, {"tensor": np.empty(0)}])
def test_nothing_to_measure(tensors):
    with pytest.raises(TensorzipError, match="no data"):
        measure("file", Source(tensors))


@pytest.mark.parametrize("wrong", [np.array([-0.0]), np.zeros(1, np.int64), np.zeros((1, 1))])
def test_a_changed_round_trip_is_an_error(monkeypatch, wrong):
    monkeypatch.setattr(measuring, "methods_for", lambda *_, **__: [Method("lossy", lambda: b"x", lambda _: wrong)])
    with pytest.raises(CompressionError, match="lossy"):
        measure("file", Source({"tensor": np.zeros(1)}))


def test_compile_time_is_left_out(monkeypatch):
    durations, elapsed = iter([60, 2, 60, 3]), []

    def call(result):
        elapsed.append(next(durations))
        return result

    method = Method("jit", lambda: call(b"x"), lambda _: call(PIXELS), warm_up=True)
    monkeypatch.setattr(measuring, "methods_for", lambda *_, **__: [method])
    monkeypatch.setattr(measuring, "time", SimpleNamespace(perf_counter=lambda: sum(elapsed)))
    assert measure("file", Source({"tensor": PIXELS})).rows == [Row("jit", PIXELS.nbytes, 1, 2, 3)]


def test_total_adds_up_the_methods_that_all_files_share():
    image = report_of(Row("gzip", 10, 5, 1, 2), Row("PNG", 10, 4, 1, 1))
    both = total([image, report_of(Row("gzip", 30, 5, 3, 4))])
    assert both.rows == [Row("gzip", 40, 10, 4, 6)]
    assert both.notes == ["left out, as not measured on every file: PNG"]


def test_table():
    report = report_of(Row("gzip", 3_000_000, 2_000_000, 2, 0.002), name="a\x1b[2J\n.png")
    assert table.as_text(report).splitlines() == [
        r"a\x1b[2J\n.png: uint8 (9,), 1 thread",
        "method      bytes  ratio  compress MB/s  decompress MB/s",
        "gzip    2,000,000  1.500           1.50            1,500",
    ]


def test_plot_puts_each_method_at_its_speed_and_size():
    figure = plot.draw(report_of(Row("raw", 10**6, 10**6, 1, 1), Row("gzip", 10**6, 250_000, 0.5, 0.125)))
    points = [[dots.get_offsets().tolist() for dots in panel.collections] for panel in figure.axes]
    assert points == [[[[2, 25]]], [[[8, 25]]]]


@pytest.mark.filterwarnings("error")
def test_a_file_name_stays_text_in_the_plot(tmp_path):
    plot.save(report_of(Row("gzip", 10, 5, 1, 1), name="$\\oops{$ 猫\x07\udcff"), tmp_path / "plot.svg")
    assert r"$\oops{$ 猫\x07\udcff" in (tmp_path / "plot.svg").read_text("utf-8")


def test_format_is_told_by_content(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.npy", "PNG")
    with open_source(tmp_path / "photo.npy") as source:
        assert source.is_image
        assert np.array_equal(source.tensors["tensor"], PIXELS)


def test_the_input_file_has_a_row_with_no_speed_of_compression(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    np.savez_compressed(tmp_path / "b.npz", np.zeros(1000))
    reports = []
    for path in sorted(tmp_path.iterdir()):
        with open_source(path) as source:
            reports.append(measure(path.name, source))
        assert sizes(reports[-1])["input file"] == path.stat().st_size
    image, arrays, both = (report.rows[1] for report in (*reports, total(reports)))
    assert (image.compress_speed, image.decompress_speed > 0, arrays.decompress_speed) == (None, True, None)
    assert both == Row("input file", PIXELS.nbytes + 8000, image.compressed_bytes + arrays.compressed_bytes, None, None)
    assert table.as_text(reports[1]).splitlines()[3].split()[-2:] == ["-", "-"]
    assert [panel.lines[0].get_ydata()[0] for panel in plot.draw(reports[1]).axes] == [100 / arrays.ratio] * 2


def test_a_delta_has_no_row_of_its_own_as_it_is_only_part_of_the_data(tmp_path):
    tz.save(tmp_path / "a.tzip", {"x": PIXELS})
    tz.save(tmp_path / "b.tzip", {"x": PIXELS}, base=tmp_path / "a.tzip")
    with open_source(tmp_path / "b.tzip") as source:
        assert "input file" not in sizes(measure("delta", source))


def test_a_palette_image_is_measured_as_its_indices(tmp_path):
    mask = Image.fromarray(PIXELS[..., 0] % 3)
    mask.putpalette([0, 0, 0, 200, 0, 0, 0, 0, 90])
    mask.save(tmp_path / "mask.png")
    with open_source(tmp_path / "mask.png") as source:
        report = measure("mask", source, lossy=True)
    assert report.description == "uint8 (20, 30) indices of a palette"
    assert sizes(report)["tensorzip quality 1"] == len(tz.compress(PIXELS[..., 0] % 3))
    assert not any(row.is_lossy for row in report.rows)


def test_a_pipe_is_read():
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb") as file:
        file.write(png.encode(PIXELS))
    with os.fdopen(reader, "rb"), open_source(Path(f"/dev/fd/{reader}")) as source:
        assert np.array_equal(source.tensors["tensor"], PIXELS)


def test_a_folder_yields_what_looks_or_is_named_like_data(tmp_path):
    image = png.encode(PIXELS)
    contents = {"README": b"text", "DAMAGED.JPG": b"", "a/no suffix": image, ".git/a.png": image, "._a.png": image}
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe.png")
    (tmp_path / "loop").symlink_to(tmp_path)
    found = list(find_files(tmp_path, pytest.fail, (links := []).append))
    assert (found, links) == ([tmp_path / "DAMAGED.JPG", tmp_path / "a/no suffix"], [tmp_path / "loop"])
