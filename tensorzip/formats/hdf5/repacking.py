"""Copying an HDF5 or NetCDF file a chunk at a time, with our filter in the place of any others."""

import math
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

import numpy as np

from tensorzip.codecs.bounded import bounds, floats
from tensorzip.common import grid, memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.grid import Shape
from tensorzip.errors import TensorzipError
from tensorzip.formats.hdf5 import reading
from tensorzip.formats.hdf5.filter import NUMBER, Parameters
from tensorzip.formats.hdf5.library import h5py
from tensorzip.io import streams
from tensorzip.io.text import some
from tensorzip.tensor.encoding import CHUNK_BYTES

_SMALL_CHUNK_BYTES = 32 << 10  # Smaller ones are joined, since each frame has tables to pay for.
_FORMAT_VERSIONS = ("v108", "latest")  # As NetCDF 4 writes them.
_MARKERS = ("_FillValue", "missing_value")
_NAMING_COORDINATES = ("coordinates", "bounds", "climatology")  # The attributes of the CF conventions that do.


def repack(
    file: BinaryIO,
    target: BinaryIO,
    quality: int,
    errors: Mapping[str, float],
    max_bytes: int | None,
    progress: Callable[[int, int], None] | None,
) -> list[str]:
    """Return notes for the user. `errors` are the bounds, as keywords of `compress`."""
    with ExitStack() as stack:
        draft = stack.enter_context(streams.temporary())  # HDF5 seeks and reads in what it writes.
        with reading.blaming("this HDF5 file"), reading.open_file(file) as old:
            user_bytes = old.userblock_size
            options = {"track_order": _is_ordered(old["/"]), "userblock_size": user_bytes, "rdcc_nbytes": 0}
            with h5py.File(draft, "w", libver=_FORMAT_VERSIONS, **options) as new:
                notes = _Copy(old, new, quality, errors, progress).run(max_bytes)
        file.seek(0)
        for start in range(0, user_bytes, CHUNK_BYTES):
            target.write(file.read(min(CHUNK_BYTES, user_bytes - start)))
        draft.seek(user_bytes)
        shutil.copyfileobj(draft, target)
    return notes


class _Copy:
    def __init__(
        self, old: Any, new: Any, quality: int, errors: Mapping[str, float], progress: Callable[[int, int], None] | None
    ) -> None:
        self._old, self._new, self._quality, self._errors, self._progress = old, new, quality, errors, progress
        self._paths = {reading.address(old): "/"}  # The first path of each object, which is the same in both files.
        self._coordinates: set[str] = set()
        self._done = self._total = 0
        self._exact: list[str] = []
        self._rounded_again: list[str] = []
        self._external: list[str] = []

    def run(self, max_bytes: int | None) -> list[str]:
        for path, node in reading.walk(self._old):
            if isinstance(node, h5py.Dataset):
                self._survey(path, node, max_bytes)
        for path, node in reading.walk(self._old):
            self._create(path, node)
        for path in self._paths.values():  # References need every object to be there.
            old, new = self._old[path], self._new[path]
            self._copy_attributes(old, new)
            if isinstance(old, h5py.Dataset):
                with reading.blaming(f"the variable {path!r}"):
                    self._copy_values(old, new)
        notes = {
            "these were left exact, since they are scaled or have two markers for missing data": self._exact,
            "these were rounded before, and the new error adds to that": self._rounded_again,
            "these links to other files were kept, and not followed": self._external,
        }
        return [f"{text}: {some(paths)}" for text, paths in notes.items() if paths]

    def _survey(self, path: str, dataset: Any, max_bytes: int | None) -> None:
        if reason := reading.obstacle(dataset):
            raise TensorzipError(f"{path!r} {reason}")
        self._total += (dataset.size or 0) * dataset.id.get_type().get_size()
        reading.check_chunk(dataset, max_bytes)
        if max_bytes is not None:
            memory.check_claim(self._total, max_bytes)
        for key in _NAMING_COORDINATES:
            for names in np.ravel(dataset.attrs.get(key, ())):
                text = names.decode(errors="replace") if isinstance(names, bytes) else str(names)
                self._coordinates.update(name.rpartition("/")[2] for name in text.split())

    def _create(self, path: str, node: Any) -> None:
        if isinstance(node, h5py.SoftLink | h5py.ExternalLink):
            self._new[path] = node
            self._external += [path] * isinstance(node, h5py.ExternalLink)
        elif (first := self._paths.setdefault(reading.address(node), path)) != path:
            self._new[path] = self._new[first]
        elif isinstance(node, h5py.Group):
            self._new.create_group(path, track_order=_is_ordered(node))
        elif isinstance(node, h5py.Datatype):
            node.id.copy().commit(self._new.id, path.encode())
        else:
            element, properties = self._type_in_copy(node.id.get_type()), self._properties(path, node)
            created = h5py.h5d.create(self._new.id, None, element, node.id.get_space(), properties)
            self._new[path] = h5py.Dataset(created)

    def _type_in_copy(self, element: Any) -> Any:
        if element.committed() and (path := self._paths.get(h5py.h5o.get_info(element).addr)):
            return self._new[path].id
        return element.copy()

    def _properties(self, path: str, dataset: Any) -> Any:
        properties = dataset.id.get_create_plist()
        element = dataset.id.get_type()
        if not dataset.shape or 0 in dataset.maxshape or _in_memory(element).hasobject:
            return properties  # It has no chunks, or they would only point to the values.
        parameters = self._parameters(path, dataset, properties)
        if parameters.error and (old := properties.get_filter_by_id(NUMBER)) and Parameters.from_words(old[1]).error:
            self._rounded_again.append(path)
        if properties.get_nfilters():
            properties.remove_filter(h5py.h5z.FILTER_ALL)
        properties.set_chunk(_chunk_shape(dataset))
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_INCR)
        properties.set_filter(NUMBER, h5py.h5z.FLAG_MANDATORY, parameters.to_words())
        return properties

    def _parameters(self, path: str, dataset: Any, properties: Any) -> Parameters:
        """Under a bound, the variable's marker becomes the fill value in `properties`, which the filter keeps."""
        if not self._errors or not _is_float(dataset) or not floats.precision(dataset.dtype):
            return Parameters(self._quality)
        if dataset.is_scale or path.rpartition("/")[2] in self._coordinates:
            return Parameters(self._quality)
        given = [np.ravel(dataset.attrs[key]) for key in _MARKERS if key in dataset.attrs]
        numbers = [values.astype(dataset.dtype) for values in given if values.dtype.kind in "iuf"]
        markers = {each for values in numbers for each in values if not np.isnan(each)}
        if len(markers) > 1 or "scale_factor" in dataset.attrs:
            self._exact.append(path)
            return Parameters(self._quality)
        if markers:
            properties.set_fill_value(np.array(markers.pop(), dataset.dtype))
        bound = bounds.for_tensor(reading.Variable(path, dataset, reading.block_reader()), **self._errors)
        assert bound is not None
        return Parameters(self._quality, bound.is_pointwise, bound.error)

    def _copy_attributes(self, old: Any, new: Any) -> None:
        for key in old.attrs:
            attribute = old.attrs.get_id(key)
            element = attribute.get_type()
            copy = h5py.h5a.create(new.id, attribute.name, self._type_in_copy(element), attribute.get_space())
            if attribute.shape is not None and all(attribute.shape):
                values, as_type = _buffer(attribute.shape, element)
                attribute.read(values, as_type)
                copy.write(self._translated(values), as_type)

    def _copy_values(self, old: Any, new: Any) -> None:
        if not old.size:
            return
        element, chunks = old.id.get_type(), new.chunks or _chunk_shape(old)
        for start in _starts(old, new, chunks):
            shape = tuple(min(step, size - at) for step, size, at in zip(chunks, old.shape, start, strict=True))
            in_file, in_memory = old.id.get_space(), h5py.h5s.create_simple(shape)
            if shape:
                in_file.select_hyperslab(start, shape)
            values, as_type = _buffer(shape, element)
            old.id.read(in_memory, in_file, values, as_type)
            new.id.write(in_memory, in_file, self._translated(values), as_type)
            self._done += math.prod(shape) * element.get_size()
            if self._progress:
                self._progress(self._done, self._total)

    def _translated(self, values: Array) -> Array:
        """In place, with each reference pointing into the new file."""
        if values.dtype.hasobject and values.dtype.names:
            for field in values.dtype.names:
                self._translated(values[field])
        elif values.dtype.hasobject:
            for place, item in np.ndenumerate(values):
                if isinstance(item, h5py.Reference):
                    values[place] = self._reference(item)
                elif isinstance(item, np.ndarray):
                    self._translated(item)
        return values

    def _reference(self, reference: Any) -> Any:
        with suppress(KeyError, ValueError):  # It is null, or its object has been deleted.
            owner = self._new[self._paths[reading.address(self._old[reference])]]
            if not isinstance(reference, h5py.RegionReference):
                return owner.ref
            region = h5py.h5r.get_region(reference, self._old.id)
            return h5py.h5r.create(owner.id, b".", h5py.h5r.DATASET_REGION, region)
        return type(reference)()


def _is_ordered(group: Any) -> bool:
    properties = group.id.get_create_plist()
    return bool(properties.get_link_creation_order() or properties.get_attr_creation_order())


def _is_float(dataset: Any) -> bool:
    return dataset.id.get_type().get_class() == h5py.h5t.FLOAT


def _in_memory(element: Any) -> DType:
    """Plain bytes, which nothing converts, unless the values point elsewhere."""
    try:
        if element.dtype.hasobject:
            return element.dtype
    except (TypeError, ValueError):  # NumPy has nothing like it.
        if element.detect_class(h5py.h5t.VLEN) or element.detect_class(h5py.h5t.REFERENCE):
            raise
    return np.dtype(f"V{element.get_size()}")


def _buffer(shape: Shape, element: Any) -> tuple[Array, Any]:
    """Room for values, and the type to read and write them as."""
    dtype = _in_memory(element)
    return np.zeros(shape, dtype), h5py.h5t.py_create(dtype) if dtype.hasobject else element


def _chunk_shape(dataset: Any) -> Shape:
    """The dataset's own chunks, or whole multiples of them."""
    own, itemsize = dataset.chunks or (1,) * dataset.ndim, dataset.id.get_type().get_size()
    if (nbytes := math.prod(own) * itemsize) >= _SMALL_CHUNK_BYTES:
        return own
    counts = tuple(-(-size // step) for size, step in zip(dataset.shape, own, strict=True))
    joined = zip(own, grid.fit(counts, CHUNK_BYTES // nbytes), dataset.maxshape, strict=True)
    return tuple(min(step * count, most or step * count) for step, count, most in joined)


def _starts(old: Any, new: Any, chunks: Shape) -> Iterable[Shape]:
    """Where each chunk starts that has to be written. What was never written takes no room in the copy either."""
    if np.asarray(_fill_value(old)).tobytes() == np.asarray(_fill_value(new)).tobytes():
        if old.chunks:
            starts: set[Shape] = set()

            def note(stored: Any) -> None:
                starts.add(tuple(at - at % step for at, step in zip(stored.chunk_offset, chunks, strict=True)))

            old.id.chunk_iter(note)
            return sorted(starts)
        if not old.id.get_storage_size():
            return ()
    counts = (-(-size // step) for size, step in zip(old.shape, chunks, strict=True))
    return (tuple(at * step for at, step in zip(place, chunks, strict=True)) for place in np.ndindex(*counts))


def _fill_value(dataset: Any) -> float:
    """Of floats, which alone may have been given another."""
    is_defined = dataset.id.get_create_plist().fill_value_defined() != h5py.h5d.FILL_VALUE_UNDEFINED
    return dataset.fillvalue if is_defined and _is_float(dataset) else 0.0
