"""Files that were once written must be read for ever. scripts/add_golden.py adds to them; nothing here encodes."""

import dataclasses
import functools
import io
import re
from pathlib import Path

import pytest
import reference_archive
import reference_decoder
from add_golden import FOLDER, MANIFEST, describe_folder, describe_image, describe_tensors, read_manifest, sha256
from golden.frames import Xor

import tensorzip as tz
from tensorzip.archive.format import layout
from tensorzip.archive.packing import pack
from tensorzip.codecs import plug_ins, registry, steps
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor.frame import CHECKED_CODEC

GOLDEN = read_manifest()
FRAMES = [name for name in GOLDEN if name.endswith(".frame")]
ARCHIVES = [name for name in GOLDEN if name not in FRAMES]
FORMAT_PAGE = Path(__file__).parents[2] / "docs" / "format" / "steps.md"
EXPONENTS_FEATURES = ["2 class bits", "3 class bits", "two long classes", "low halves", "low bitmaps"]
EXPONENTS_FEATURES += ["patches", "tail", "blocks"]


@pytest.fixture(autouse=True)
def plug_in(monkeypatch):
    monkeypatch.setattr(plug_ins, "registered", {Xor.name: Xor()})


def contents(name):
    return (FOLDER / name).read_bytes()


@functools.cache
def by_reference(name):
    """What the reference decoder finds in a file, and what parts of the format it met."""
    seen, base = set(), GOLDEN[name].get("base")
    if name in FRAMES:
        return reference_decoder.read(contents(name), seen), seen
    return reference_archive.decode(contents(name), base and by_reference(base)[0].tensors, seen), seen


def test_the_files_are_those_of_the_manifest():
    found = {path.name: sha256(path.read_bytes()) for path in FOLDER.iterdir() if path != MANIFEST}
    assert found == {name: entry["sha256"] for name, entry in GOLDEN.items()}


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame(name):
    entry, data = GOLDEN[name], contents(name)
    assert describe_tensors({"tensor": tz.decompress(data)}) == entry["tensors"]
    if "image" in entry:
        image = tz.decompress(data, framework="pillow")
        assert describe_tensors({"tensor": image}) == entry["tensors"]
        assert describe_image(image) == entry["image"]


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_by_the_reference_decoder(name):
    entry, (frame, _) = GOLDEN[name], by_reference(name)
    assert describe_tensors({"tensor": frame.tensor}) == entry["tensors"]
    if "image" in entry:
        assert frame.attributes["image"]["mode"] == entry["image"]["mode"]


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive(name):
    entry = GOLDEN[name]
    base = FOLDER / entry["base"] if "base" in entry else None
    assert describe_tensors(tz.load(FOLDER / name, base=base)) == entry["tensors"]
    with tz.open(FOLDER / name, base=base) as archive:
        assert archive.metadata == entry.get("metadata", {})
    if "file" in entry:
        pack.unpack(io.BytesIO(contents(name)), file := io.BytesIO(), base=base)
        assert sha256(file.getvalue()) == entry["file"]


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_by_the_reference_decoder(name):
    entry, (found, _) = GOLDEN[name], by_reference(name)
    listed = [tensor for tensor in entry["tensors"] if found.names_all or tensor["name"] in found.tensors]
    assert describe_tensors(found.tensors) == listed
    assert found.metadata == entry.get("metadata", {})
    assert (found.file and sha256(found.file)) == entry.get("file")
    assert (found.folder and describe_folder(found.folder)) == entry.get("folder")


@pytest.mark.parametrize("name", [name for name in ARCHIVES if "folder" in GOLDEN[name]])
def test_a_folder(name, tmp_path):
    paths = tz.decompress_file(FOLDER / name, tmp_path).rglob("*")
    found = {path.relative_to(tmp_path).as_posix(): None if path.is_dir() else path.read_bytes() for path in paths}
    assert describe_folder({"": None} | found) == GOLDEN[name]["folder"]


def test_every_part_of_the_format_has_a_file():
    wanted = {
        "codec": [0, CHECKED_CODEC, *registry.BUILT_IN],
        "step": [step.number for step in steps.STEPS],
        "delta": range(4),
        "bounded": [*(f"method {number}" for number in range(5)), "across planes", "exceptions"],
        "exponents": EXPONENTS_FEATURES,
        "mode": map(int, re.findall(r"\*\*Mode (\d+),", FORMAT_PAGE.read_text("utf-8"))),
        "frame": reference_decoder.FEATURES,
        "archive": reference_archive.FEATURES,
    }
    seen = set().union(*(by_reference(name)[1] for name in GOLDEN))
    assert seen == {(kind, part) for kind, parts in wanted.items() for part in parts}


def test_every_field_of_the_index_has_a_file():
    """A field that is added later keeps its default in all the older files."""
    indices = [layout.read(RandomReader(io.BytesIO(contents(name))))[0] for name in ARCHIVES]
    blobs = [dataclasses.asdict(blob) for found in indices for blob in found.frames]
    entries = [entry._asdict() for found in indices for entry in found.tensors.values()]
    for records in [*map(dataclasses.asdict, indices)], blobs, entries:
        never_varied = [field for field, first in records[0].items() if all(other[field] == first for other in records)]
        assert never_varied == []
