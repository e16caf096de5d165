"""What `make -C c` builds: tzread, and the plug-in under HDF5's and NetCDF's own tools."""

import os
import re
import shutil
import subprocess

import c_reader
import h5py
import numpy as np
import pytest
import reference_archive
import xarray
from add_golden import FOLDER, read_manifest
from support import assert_same, noise

import tensorzip as tz
from tensorzip.integrations.hdf5 import Tensorzip

ARCHIVES = {name: entry for name, entry in read_manifest().items() if name.endswith(".tzip")}
FIELD = (5 + 4 * np.sin(np.hypot(*np.ogrid[:70, :90]) / 9)).astype("f4")


def tzread(*arguments):
    command = [c_reader.products() / "tzread", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", errors="surrogatepass")


def dump(tool, *arguments):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    environment = os.environ | {"HDF5_PLUGIN_PATH": str(c_reader.products() / "plugin")}
    return subprocess.run([tool, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("name", ARCHIVES)
def test_the_golden_archives(name, tmp_path):
    base = ARCHIVES[name].get("base")
    indexed = reference_archive.decode((FOLDER / name).read_bytes(), base and tz.load(FOLDER / base))
    loaded, listing = tz.load(FOLDER / name, base=base and FOLDER / base), tzread(FOLDER / name)
    tensors = {key: loaded[key] for key in indexed.tensors}
    assert ("may hold more" in listing.stderr) == (not indexed.names_all)
    escaped = [re.sub("[\0-\x1f\x7f]", lambda found: f"\\x{ord(found[0]):02x}", key) for key in tensors]
    listed = [line.split("\t") for line in listing.stdout.split("\n")[:-1]]
    assert [(key, shape) for key, _, shape in listed] == [
        (key, str(tensor.shape)) for key, tensor in zip(escaped, tensors.values(), strict=True)
    ]
    for number, (key, tensor) in enumerate(tensors.items()):
        if re.search("[\0\ud800-\udfff]", key):
            continue  # No argument can spell it.
        done = tzread(FOLDER / name, key, path := tmp_path / f"{number}.npy")
        if base and done.returncode:
            assert "is a delta" in done.stderr
            assert not path.exists()
            continue
        found = np.load(path)
        assert ("raw bytes" in done.stderr) == (found.dtype != tensor.dtype)
        assert_same(found, np.asarray(tensor).view(found.dtype))


def test_additions_and_many_chunks(tmp_path):
    tensors = {"large": noise((3, 700, 900), ">u2") % 9, "turned": np.asfortranarray(FIELD)}
    tz.save(path := tmp_path / "a.tzip", tensors)
    for number in range(30):
        with tz.open(path, "a") as archive:
            archive[f"é{number}"] = tensors[f"é{number}"] = np.arange(number)
    assert [line.split("\t")[0] for line in tzread(path).stdout.splitlines()] == list(tensors)
    for name, tensor in tensors.items():
        assert tzread(path, name, tmp_path / name).returncode == 0
        assert_same(np.load(tmp_path / name), tensor)


def test_the_manuals_example(tmp_path):
    page = (c_reader.SOURCE.parent / "docs" / "c-reader.md").read_text("utf-8")
    [example] = re.findall("```c\n(.*?)```", page, re.DOTALL)
    (source := tmp_path / "example.c").write_text(example)
    inputs = ["-I", c_reader.SOURCE, source, c_reader.products() / "libtensorzip.a", *c_reader.LIBRARIES]
    subprocess.run([c_reader.COMPILER, *inputs, "-o", tmp_path / "example"], check=True)
    assert subprocess.check_output(tmp_path / "example", input=tz.compress(FIELD)) == FIELD.tobytes()


def test_tzread_says_what_is_wrong(tmp_path):
    tz.save(path := tmp_path / "a.tzip", {"a": FIELD})
    (cut := tmp_path / "cut.tzip").write_bytes(data := path.read_bytes())
    os.truncate(cut, len(data) - 1)
    cases = {"usage": [], "No such file": [tmp_path / "absent"], "damaged": [cut], "exists": [path, "a", path]}
    for message, arguments in (cases | {"no tensor": [path, "b", tmp_path / "b.npy"]}).items():
        done = tzread(*arguments)
        assert done.returncode
        assert message in done.stderr
    assert path.read_bytes() == data


@pytest.mark.parametrize("options", [{}, {"abs_error": 0.01}], ids=str)
def test_ncdump_and_h5dump_print_what_xarray_wrote(tmp_path, options):
    path, encoding = tmp_path / "field.nc", {"chunksizes": (32, 40), **Tensorzip(**options)}
    xarray.Dataset({"t": (("y", "x"), FIELD)}).to_netcdf(path, engine="h5netcdf", encoding={"t": encoding})
    with h5py.File(path) as file:
        assert file["t"].id.read_direct_chunk((0, 0))[1].startswith(b"\x89TZF")
        expected = file["t"][...]
    assert abs(expected - FIELD).max() <= options.get("abs_error", 0)
    by_ncdump = dump("ncdump", "-p", "9", path).stdout.partition(" t =")[2].partition(";")[0]
    by_h5dump = dump("h5dump", "-d", "t", "-y", "-m", "%.9g", path).stdout.partition("DATA {")[2].partition("}")[0]
    for text in by_ncdump, by_h5dump:
        assert_same(np.array(text.split(","), "f4"), expected.ravel())


def test_h5dump_reads_other_types_and_a_filter_in_front(tmp_path):
    numbers = np.arange(60).reshape(6, 10)
    datasets = {"shuffled": (numbers, True), "big-endian": (numbers.astype(">i2"), False)}
    datasets |= {"complex": (numbers.astype("c16"), False), "text": (numbers.astype("S3"), False)}
    for name, options in {"plain": {}, "ours": Tensorzip()}.items():
        with h5py.File(tmp_path / name, "w") as file:
            for key, (values, shuffle) in datasets.items():
                file.create_dataset(key, data=values, chunks=(4, 4), shuffle=shuffle, **options)
    plain, ours = (dump("h5dump", tmp_path / name) for name in ("plain", "ours"))
    assert ours.returncode == 0
    assert ours.stdout.splitlines()[1:] == plain.stdout.splitlines()[1:]


@pytest.mark.parametrize(("rows", "end"), [(70, -1), (69, None)], ids=["cut", "too small"])
def test_a_damaged_chunk_is_an_error_in_h5dump(tmp_path, rows, end):
    with h5py.File(path := tmp_path / "field.h5", "w") as file:
        dataset = file.create_dataset("t", FIELD.shape, "f4", chunks=FIELD.shape, **Tensorzip())
        dataset.id.write_direct_chunk((0, 0), tz.compress(FIELD[:rows])[:end])
    done = dump("h5dump", path)
    assert done.returncode
    assert "tensorzip: the data is damaged" in done.stderr
