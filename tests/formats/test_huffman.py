"""Our deflate streams, read by zlib; and our photographs, read by libpng."""

import zlib

import cv2
import numpy as np
import pytest

from depthrig.formats.huffman import deflate_literals
from depthrig.formats.png import decode_image, encode_png

BLOCK = 1 << 17


def sources(rng, size):
    yield np.zeros(size)
    yield rng.integers(0, 256, size)
    yield rng.laplace(0, np.exp(rng.uniform(-2, 4)), size).round() % 256
    yield np.minimum(rng.geometric(0.382, size), 255)  # Fibonacci's counts: the deepest tree
    yield np.where(np.arange(size) % BLOCK % 17, rng.integers(200, 256, size), rng.geometric(0.5, size))


@pytest.mark.parametrize("size", [*range(1, 10), 1000, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK, 3 * BLOCK + 2])
def test_zlib_reads_any_bytes_back(size):
    for values in sources(np.random.default_rng(size), size):
        data, reader = values.astype(np.uint8), zlib.decompressobj()
        assert reader.decompress(deflate_literals(data)) == data.tobytes()
        assert reader.eof and not reader.unused_data


@pytest.mark.parametrize("spread", [2, 8, 30])
def test_the_size_is_near_the_entropy(spread):
    data = (np.random.default_rng(0).laplace(0, spread, 4 * BLOCK).round() % 256).astype(np.uint8)
    counts = np.unique(data, return_counts=True)[1]
    assert len(deflate_literals(data)) < 1.025 * -(counts @ np.log2(counts / len(data))) / 8


@pytest.mark.parametrize("channels", [(), (3,), (4,)])
@pytest.mark.parametrize("size", [(1, 1), (1, 40), (40, 1), (353, 705)])
def test_libpng_and_our_reader_give_the_pixels_back(size, channels):
    pixels = np.random.default_rng(1).integers(0, 256, (*size, *channels), np.uint8)
    file = encode_png(pixels)
    np.testing.assert_array_equal(cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED), pixels)
    np.testing.assert_array_equal(decode_image(file, cv2.IMREAD_UNCHANGED, ""), pixels)
