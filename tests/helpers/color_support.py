"""Pictures and ICC profiles for the tests of palettes."""

import functools
import io
import itertools
import struct

import numpy as np
from PIL import Image, ImageCms
from support import PACKAGE


def photo(height=96, width=128):
    with Image.open(PACKAGE / "data" / "chelsea.png") as image:
        return np.array(image.convert("RGB").resize((width, height)))


def with_alpha(pixels, alpha=255):
    return np.dstack([pixels, np.broadcast_to(np.asarray(alpha, "u1"), pixels.shape[:2])])


def few_colours(count, channels=3, shape=(20, 30), seed=0):
    """Exactly `count` colours, none of them clear."""
    rng = np.random.default_rng(seed)
    colours = rng.integers(1, 256, (count, channels), "u1")
    colours[:, 0] = rng.permutation(256)[:count]
    return colours[rng.permutation(np.prod(shape)).reshape(shape) % count]


def psnr(found, expected):
    return 10 * np.log10(255**2 / np.mean((found.astype(float) - expected) ** 2))


def reopened(image, format="PNG", **options):
    """A Pillow image or a Quantized, as Pillow opens it from a file."""
    file = io.BytesIO()
    image.save(file, format=format, **options)
    return Image.open(io.BytesIO(file.getvalue()))


@functools.cache  # A new profile holds the time, so two would differ.
def swapping_profile():
    """sRGB with the red and blue primaries exchanged."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = profile[blue], profile[red]
    return bytes(profile)


def linear_grey_profile():
    return _profile(b"mntrGRAYXYZ ", b"kTRC", b"curv" + bytes(8))


def grey_ink_profile():
    """A CMYK profile under which any one ink at full strength prints black."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    corners = b"".join(bytes([0 if any(inks) else 255, 128, 128]) for inks in itertools.product((0, 1), repeat=4))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + ramp * 4 + corners + ramp * 3
    return _profile(b"prtrCMYKLab ", b"A2B0", table)


def _profile(class_and_spaces, tag, data):
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(data), 0x02100000, class_and_spaces, b"acsp")
    return header + struct.pack(">I4sII", 1, tag, 144, len(data)) + data
