"""Which bytes of a checkpoint are which tensor, for `compress`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from tensorzip.common import dtypes
from tensorzip.common.dtypes import DType
from tensorzip.errors import TensorzipError
from tensorzip.formats.containers import zips
from tensorzip.formats.model import Located, Span
from tensorzip.formats.torch import contents, layouts, views
from tensorzip.formats.torch.layouts import Layout


def locate_zip(archive: zips.Zip) -> Located:
    return _locate(layouts.of_zip(archive, None))


def locate_legacy(file: BinaryIO) -> Located:
    return _locate(layouts.of_legacy(file, None))


def _locate(layout: Layout) -> Located:
    """It is never complete: views may overlap, or lie in no order that a span can describe."""
    kinds = {storage.key: storage.dtype for storage in map(views.storage_of, layout.pickle.references) if storage}
    named: defaultdict[str, list[Span]] = defaultdict(list)
    with suppress(TensorzipError):  # A whole pickled model still has typed storages.
        found = contents.of(layout, None)
        kinds |= {view.key: view.dtype for view in found.tensors.values() if isinstance(view, views.View)}
        for name, view in found.runs():
            named[view.key].append(Span(name, view.start, view.dtype, view.shape))
    spans: list[Span] = []
    for key, storage in layout.storages.items():
        if isinstance(storage, zips.Stored):
            dtype = kinds.get(key, dtypes.UNSIGNED[1])
            if layout.is_big_endian:
                dtype, named[key] = dtypes.resolve(dtype).newbyteorder(">"), []
            spans += (
                span._replace(start=storage.start + span.start) for span in _cover(storage.size, dtype, named[key])
            )
    return Located(spans)


def _cover(size: int, dtype: DType, named: list[Span]) -> Iterator[Span]:
    """Of tensors that overlap, the first and largest; and what lies between them, unnamed."""

    def gap(start: int, stop: int) -> list[Span]:
        count = (stop - start) // dtype.itemsize
        return [Span(None, start, dtype, (count,))] if count else []

    position = 0
    for span in sorted(named, key=lambda span: (span.start, -span.nbytes)):
        if span.start >= position:
            yield from gap(position, span.start)
            yield span
            position = span.stop
    yield from gap(position, size)
