"""Colour profiles whose effect is known."""

import io
import struct

import imagecodecs
from PIL import ImageCms

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ADOBE_RGB = bytes(imagecodecs.cms_profile("adobergb"))
LINEAR_GREY = bytes(imagecodecs.cms_profile("gray", gamma=1.0))


def _grey_ink():
    """A printer's profile in which all four inks make black, and fewer make a lightness of 50."""
    ramp, matrix = bytes(range(256)), struct.pack(">9i", *(65536 * (n % 4 == 0) for n in range(9)))
    lab = bytes([128] * 45 + [0, 128, 128])
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + ramp * 4 + lab + ramp * 3
    header = struct.pack(">I4xI", 144 + len(table), 0x02100000) + b"prtrCMYKLab " + bytes(12)
    return (
        (header + b"acsp").ljust(128, b"\0")
        + struct.pack(">I4sII", 1, b"A2B0", 144, len(table))
        + table
    )


GREY_INK = _grey_ink()


def with_profile(image, profile, file_format="PNG", **options):
    image.save(file := io.BytesIO(), file_format, icc_profile=profile, **options)
    return file.getvalue()
