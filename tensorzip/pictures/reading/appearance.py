"""What a viewer needs beside an image's samples. It is text, so that the metadata of any format can hold it.

Every call takes it in with `of_info` or `of_member`, and gives it out with `to_info`, `to_chunks` or `of_set`.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from tensorzip.common import limits
from tensorzip.common.dtypes import Array
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.pictures.reading import exif, facts
from tensorzip.pictures.reading.facts import Fact
from tensorzip.pictures.reading.png_chunks import Chunk

KEYS = tuple(fact.key for fact in facts.ALL)
INFO_NAMES = tuple(fact.name for fact in facts.IN_PICTURES)
BY_IMAGE = "image_tones"  # in the metadata of a set of images: the appearance of each, by its name

_PROFILE_OF = "icc_profile_of"  # in place of a profile: the name of the image in the set that has it
_OTHER_MODES = {"CMYK": "RGBA", "RGBa": "RGBA", "LAB": "RGB", "YCbCr": "RGB"}  # and what an array of each is taken for
_RESOLUTION_TAGS = (ExifTags.Base.XResolution, ExifTags.Base.YResolution, ExifTags.Base.ResolutionUnit)


def of_image(image: Image.Image) -> dict[str, str]:
    info = dict(image.info)
    if image.format in ("JPEG", "MPO") and info.get("jfif_unit") not in (1, 2) and info.get("dpi") == (72, 72):
        del info["dpi"]  # Pillow makes it up when it finds none in the EXIF.
    return of_info(info) | ({"color_mode": image.mode} if image.mode in _OTHER_MODES else {})


def of_info(info: Mapping[Any, Any]) -> dict[str, str]:
    """From entries like those of Pillow's `info`, wherever a format puts each fact."""
    own = info.get("exif") or exif.from_raw_profile(info.get("Raw profile type exif"))
    tags = exif.numbers(own)
    implied = exif.resolution(*map(tags.get, _RESOLUTION_TAGS))
    if ratio := info.get("jfif_density") or info.get("resolution"):
        implied["aspect"] = ratio
    if exif.ORIENTATION not in tags:
        turn = exif.orientation_in_xmp(info.get("XML:com.adobe.xmp") or info.get("xmp"))
        own = None if turn == 1 else exif.with_orientation(turn)
    values = {**implied, **info, "exif": own}
    texts = _converted(lambda fact: fact.to_text(values[fact.name]), lambda fact: values.get(fact.name) is not None)
    found = {fact.key: text for fact, text in texts}
    return without(found, [facts.RATIO]) if facts.DPI.key in found else found


def info_in_chunks(chunks: Iterable[Chunk]) -> dict[str, Any]:
    """The entries of `info` that a PNG's chunks of numbers stand for."""
    given = dict(chunks)
    values = _converted(lambda fact: fact.from_chunk(given[fact.chunk]), lambda fact: fact.chunk in given)
    return {fact.name: value for fact, value in values}


def to_info(appearance: Mapping[str, Any]) -> dict[str, Any]:
    values = _converted(lambda fact: fact.from_text(str(appearance[fact.key])), lambda fact: appearance.get(fact.key))
    return {fact.name: value for fact, value in values}


def given_to(image: Image.Image, appearance: Mapping[str, str]) -> Image.Image:
    """An image that was made from bare samples, with their true mode and their `info`. Its own entries stay."""
    info, mode = to_info(appearance) | image.info, appearance.get("color_mode", "")
    if image.mode == _OTHER_MODES.get(mode):
        image = Image.frombytes(mode, image.size, image.tobytes())
    image.info = info
    return image


def to_chunks(appearance: Mapping[str, Any]) -> list[Chunk]:
    """Those of a PNG, which go before its palette and its pixels."""
    if "dpi" in (info := to_info(appearance)):
        info.pop("aspect", None)  # They share a chunk.
    return [(fact.chunk, fact.to_chunk(info[fact.name])) for fact in facts.IN_PICTURES if fact.name in info]


def _converted(convert: Callable[[Fact], Any], is_there: Callable[[Fact], Any]) -> Iterator[tuple[Fact, Any]]:
    for fact in filter(is_there, facts.IN_PICTURES):
        try:
            yield fact, convert(fact)
        except TensorzipError:
            raise
        except facts.UNFIT:
            continue


def only(appearance: Mapping[str, str], kept: Iterable[Fact]) -> dict[str, str]:
    return {fact.key: appearance[fact.key] for fact in kept if fact.key in appearance}


def without(appearance: Mapping[str, str], dropped: Iterable[Fact]) -> dict[str, str]:
    keys = {fact.key for fact in dropped}
    return {key: text for key, text in appearance.items() if key not in keys}


def of_set(appearances: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    """The metadata of a set of images, from the appearance of each by name. Equal profiles are stored once."""
    table: dict[str, dict[str, str]] = {name: dict(each) for name, each in appearances.items() if each}
    owners: dict[str, str] = {}
    for name, entry in table.items():
        if "icc_profile" in entry and (owner := owners.setdefault(entry["icc_profile"], name)) != name:
            del entry["icc_profile"]
            entry[_PROFILE_OF] = owner
    return {BY_IMAGE: table} if table else {}


def of_member(metadata: Mapping[str, Any], name: str) -> dict[str, str]:
    """The appearance of the tensor of this name, from the metadata of a file of one image or of a set of them.

    A picture in a stacked batch has no name of its own: pass the batch's, as all its pictures look alike.
    """
    try:
        table = metadata.get(BY_IMAGE, {})
        table = _parsed(table) if isinstance(table, str) else table
        found = {**metadata, **(own := table.get(name, {}))}
        if _PROFILE_OF in own:
            found["icc_profile"] = table[own[_PROFILE_OF]]["icc_profile"]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise CorruptDataError(f"the metadata's {BY_IMAGE} is not a table of images") from error
    return {key: str(found[key]) for key in KEYS if found.get(key) not in (None, False, "")}


@functools.lru_cache(maxsize=1)  # It is asked for each image of a set.
def _parsed(table: str) -> Any:
    return limits.parse_json(table, BY_IMAGE)


def profile(appearance: Mapping[str, Any]) -> bytes:
    return bytes(facts.PROFILE.from_text(appearance.get("icc_profile", "")))


def upright(pixels: Array, appearance: Mapping[str, str]) -> tuple[Array, dict[str, str]]:
    """HW or HWC pixels turned by their orientation, and the appearance that they then have."""
    orientation = int(appearance.get("exif_orientation", 1))
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    pixels = pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    return pixels, once_upright(appearance)


def once_upright(appearance: Mapping[str, str]) -> dict[str, str]:
    found = without(appearance, [facts.ORIENTATION])
    if int(appearance.get("exif_orientation", 1)) < 5:
        return found
    for key in found.keys() & {facts.DPI.key, facts.RATIO.key}:
        found[key] = " ".join(reversed(found[key].split()))
    across, down = (fact.key for fact in facts.PIXEL_SIZES[:2])
    return {{across: down, down: across}.get(key, key): text for key, text in found.items()}


def full_range(pixels: Array, appearance: Mapping[str, Any]) -> Array:
    """uint8 or uint16 samples, HW or HWC, with black at 0 and white at the largest value of their dtype."""
    white = np.iinfo(pixels.dtype).max
    if (text := appearance.get("maxval")) is not None:
        if not str(text).isdecimal() or not 0 < (maxval := int(text)) <= white:
            raise CorruptDataError(f"the metadata's maxval is not a whole number from 1 to {white}")
        pixels = np.rint(np.arange(white + 1) / maxval * white).clip(max=white).astype(pixels.dtype)[pixels]
    if appearance.get("min_is_white"):
        pixels = pixels.copy()
        np.atleast_3d(pixels)[..., 0] ^= white
    return pixels
