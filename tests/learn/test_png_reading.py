"""The direct way of reading our own PNGs gives what OpenCV gives, and accepts nothing that it refuses."""

import cv2
import numpy as np
import pytest

from depthrig.core.errors import DepthrigError
from depthrig.formats.png import decode_image, encode_png

KINDS = [
    ((9, 7), np.uint8),
    ((9, 7), np.uint16),
    ((9, 7, 3), np.uint8),
    ((1, 1, 3), np.uint16),
    ((5, 4, 4), np.uint8),
]


@pytest.mark.parametrize(("shape", "dtype"), KINDS)
@pytest.mark.parametrize("flags", [cv2.IMREAD_UNCHANGED, cv2.IMREAD_COLOR, cv2.IMREAD_GRAYSCALE])
def test_same_pixels_as_opencv(shape, dtype, flags):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    for data in (
        encode_png(pixels),
        encode_png(pixels, sparse=True),
        cv2.imencode(".png", pixels)[1].tobytes(),
    ):
        ours, theirs = decode_image(data, flags, ""), cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        assert ours.dtype == theirs.dtype and ours.flags.writeable
        np.testing.assert_array_equal(ours, theirs)


def test_any_damaged_byte_is_refused():
    data = encode_png(np.arange(60, dtype=np.uint16).reshape(6, 10))
    for position in range(len(data) - 12):
        damaged = bytearray(data)
        damaged[position] ^= 1
        for content in bytes(damaged), data[:position]:
            with pytest.raises(DepthrigError):
                decode_image(content, cv2.IMREAD_UNCHANGED, "a file")
