"""A Pillow plug-in. Once this is imported, `Image.open` and `Image.save` take .tzip files, lossless or fractal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO, cast

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

import tensorzip as tz
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.packed import PackedReader
from tensorzip.archive.format.reader import Reader
from tensorzip.arrays import pillow
from tensorzip.common import float_modes
from tensorzip.common.dtypes import Array
from tensorzip.errors import LimitError, TensorzipError
from tensorzip.io.ranges import RandomReader, View
from tensorzip.pictures.reading import appearance, image_files, pillow_input
from tensorzip.tensor import decoding, frame

__all__ = ["register"]

_FORMAT = "TZIP"
_MAX_BANDS = 4
_GREY_DTYPES = ("bool", "uint8", "uint16", "int32", "float32")  # With several bands, Pillow has only uint8.
_INFO_OPTIONS = ("transparency", "xmp", *appearance.INFO_NAMES)  # As for Pillow's own formats, they override `info`.


def register() -> None:
    """Add the format "TZIP" to Pillow. Importing this module does so, and doing it again changes nothing."""
    Image.register_open(_FORMAT, _open, lambda prefix: prefix.startswith((frame.MAGIC, frame.ARCHIVE_MAGIC)))
    Image.register_save(_FORMAT, _save)
    Image.register_save_all(_FORMAT, _save_all)
    Image.register_extension(_FORMAT, ".tzip")


def _open(file: IO[bytes], filename: str | bytes) -> ImageFile.ImageFile:
    with _raising(UnidentifiedImageError):
        reader = Reader(RandomReader(cast(BinaryIO, file)), Options(backend="cpu"))
        reader.require_base()
        if reader.index.names_all:
            return _StoredImage(file, filename, reader)
        file_in_it = _PackedFile(PackedReader.of(reader), file)
        if (kind := image_files.format_of(file_in_it.read(image_files.HEAD_BYTES))) is None:
            raise TensorzipError("the file in it is not a picture")
        return Image.open(cast(BinaryIO, file_in_it), formats=[kind])


@contextmanager
def _raising(kind: type[OSError]) -> Iterator[None]:
    """Pillow's errors in place of ours."""
    try:
        yield
    except LimitError as error:
        raise Image.DecompressionBombError(str(error)) from error
    except TensorzipError as error:
        raise kind(f"cannot read this tensorzip file as an image: {error}") from error


class _PackedFile(View):
    """The image file in an archive. Pillow closes it in place of the archive's."""

    def __init__(self, reader: PackedReader, archive: IO[bytes]) -> None:
        super().__init__(reader)
        self._archive = archive

    def read(self, size: int | None = -1) -> bytes:
        with _raising(OSError):
            return super().read(size)

    def close(self) -> None:
        self._archive.close()

    def __del__(self) -> None:
        """Leaves the archive open, as it may be the caller's."""


class _StoredImage(ImageFile.ImageFile):
    """A tensor that is a picture."""

    format = _FORMAT
    format_description = "tensorzip"
    _reader: Reader | None = None  # Until the pixels are loaded.

    def __init__(self, file: IO[bytes], filename: str | bytes, reader: Reader) -> None:
        self._reader = reader
        super().__init__(file, filename)

    def _open(self) -> None:
        assert self._reader is not None
        index = self._reader.index
        if len(index.tensors) != 1:
            raise TensorzipError(f"it holds {len(index.tensors):,} tensors, and not one picture")
        [(self._name, entry)] = index.tensors.items()
        header = self._reader.frame_of(self._name).header
        self._attributes = header.attributes
        shape = header.shape[:: -1 if entry.is_transposed else 1]
        is_image = "image" in self._attributes
        self._is_planar = not is_image and len(shape) == 3 and shape[0] <= _MAX_BANDS < shape[2]
        blank = self._as_picture(np.broadcast_to(np.zeros((), header.dtype), shape))
        if blank.ndim not in (2, 3) or not blank.size or not (is_image or _has_a_mode(blank)):
            raise TensorzipError(f"Pillow has no mode for a {header.dtype} tensor of shape {shape}")
        self._looks = appearance.of_member(index.metadata, self._name)  # It may have been converted from an image file.
        pixel = self._as_image(blank[:1, :1].copy())
        mode = self._looks.get("color_mode", pixel.mode)
        if np.asarray(pixel).shape != blank[:1, :1].shape or mode != pixel.mode:
            raise TensorzipError(f"mode {mode} does not fit a tensor of shape {shape}")
        self._mode, self._size, self.palette = pixel.mode, (blank.shape[1], blank.shape[0]), pixel.palette
        self.info.update(pixel.info)

    def _as_image(self, pixels: Array) -> Image.Image:
        return appearance.given_to(pillow.to_image(pixels, self._attributes), self._looks)

    def _as_picture(self, tensor: Array) -> Array:
        pixels = tensor.transpose(1, 2, 0) if self._is_planar else tensor
        return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels

    @float_modes.standard
    def load(self) -> Any:
        if self._reader is not None:
            if self.fp is None:
                raise ValueError("the image was closed before its pixels were loaded")
            with _raising(OSError):
                pixels = self._as_picture(self._reader.source(self._name)[...])
                if pixels.dtype.kind == "u" and "image" not in self._attributes:
                    pixels = appearance.full_range(pixels, self._looks)
                image = self._as_image(pixels)
            image.load()  # Applies the palette.
            self.im = image.im
            if self._exclusive_fp:
                self.fp.close()
            self._reader = self.fp = None
        return super().load()

    @float_modes.standard
    def verify(self) -> None:
        if self._reader is not None:
            with _raising(OSError):
                decoding.check(self._reader.frame_of(self._name), None)
        super().verify()


def _has_a_mode(pixels: Array) -> bool:
    if pixels.ndim == 2:
        return pixels.dtype.name in _GREY_DTYPES
    return pixels.dtype == np.uint8 and pixels.shape[2] <= _MAX_BANDS


def _save_all(image: Image.Image, file: IO[bytes], filename: str | bytes) -> None:
    """Without this, Pillow would drop `append_images` and say nothing."""
    if getattr(image, "is_animated", False) or list(image.encoderinfo.get("append_images", ())):
        raise ValueError("Image.save writes one picture to a .tzip file; pass several to tensorzip.save, by name")
    _save(image, file, filename)


@float_modes.standard
def _save(image: Image.Image, file: IO[bytes], filename: str | bytes) -> None:
    options = image.encoderinfo
    if 0 in image.size:
        raise ValueError("cannot write an empty image")
    pillow_input.complete_info(image)
    picture = image.copy()  # The current frame alone, with an `info` of its own.
    if options.keys() & {"exif", "xmp"}:  # An orientation that is passed is not to be overruled from elsewhere.
        for key in ("xmp", "XML:com.adobe.xmp", "Raw profile type exif"):
            picture.info.pop(key, None)
    for key in options.keys() & _INFO_OPTIONS:
        picture.info[key] = options[key].tobytes() if isinstance(options[key], Image.Exif) else options[key]
    threads = options.get("threads")
    if options.get("bpp") is None:
        file.write(tz.compress(picture, options.get("quality", 1), threads=threads))
    elif "quality" in options:
        raise ValueError("quality is for lossless files and bpp for fractal ones; pass only one")
    else:
        file.write(tz.fractal.encode(picture, bpp=options["bpp"], threads=threads))


register()
