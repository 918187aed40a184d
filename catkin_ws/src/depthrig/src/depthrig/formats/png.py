"""Standard PNGs, written and read several times as fast as by libpng: a fixed filter and a fast deflate."""

import struct
from pathlib import Path

import cv2
import numba
import numpy as np
from isal import isal_zlib

from depthrig.core.errors import DepthrigError
from depthrig.formats.files import read_bytes
from depthrig.formats.huffman import deflate_literals

IMAGE_LIMIT_BYTES = 256 << 20
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_NO_FILTER, _UP_FILTER, _AVERAGE_FILTER = 0, 2, 3
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER_BYTES = 26
_PIXELS_START, _PIXELS_END = 41, -16  # of the one IDAT chunk's body, in a file of ours
# The bit depths and colour types that are read directly, and the flags under which OpenCV gives the same.
_DIRECT = {
    (8, 0): (cv2.IMREAD_UNCHANGED, cv2.IMREAD_GRAYSCALE),
    (16, 0): (cv2.IMREAD_UNCHANGED,),
    (8, 2): (cv2.IMREAD_UNCHANGED, cv2.IMREAD_COLOR),
}


def encode_png(pixels: np.ndarray, *, sparse: bool = False) -> bytes:
    """Encode uint8 or uint16 grey, BGR or BGRA. `sparse` suits maps that are mostly zero."""
    height, width = pixels.shape[:2]
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if channels > 1:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGRA2RGBA)
    rows = np.ascontiguousarray(pixels, f">u{pixels.itemsize}").reshape(height, -1).view(np.uint8)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    if sparse:
        filtered[:, 0], filtered[:, 1:] = _NO_FILTER, rows
    elif pixels.itemsize == 1:
        _filter_average(rows, channels, filtered)
    else:
        filtered[:, 0], filtered[0, 1:] = _UP_FILTER, rows[0]
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    photo = filtered[0, 0] == _AVERAGE_FILTER
    deflated = deflate_literals(filtered.ravel()) if photo else isal_zlib.compress(filtered.data, 1)
    return _assemble(width, height, 8 * pixels.itemsize, _COLOUR_TYPES[channels], deflated)


@numba.njit(cache=True, nogil=True)
def _filter_average(rows: np.ndarray, step: int, filtered: np.ndarray) -> None:
    for y in range(len(rows)):
        row, above, out = rows[y], rows[y - 1] if y else np.zeros_like(rows[0]), filtered[y, 1:]
        filtered[y, 0] = _AVERAGE_FILTER
        for x in range(step):
            out[x] = row[x] - (above[x] >> 1)
        here, over, rest = row[step:], above[step:], out[step:]
        for x in range(len(here)):
            rest[x] = here[x] - ((np.uint16(row[x]) + np.uint16(over[x])) >> 1)


def _assemble(width: int, height: int, bits: int, colour_type: int, deflated: bytes) -> bytes:
    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0)
    parts = [_SIGNATURE]
    for kind, body in (b"IHDR", header), (b"IDAT", deflated), (b"IEND", b""):
        crc = isal_zlib.crc32(body, isal_zlib.crc32(kind))
        parts += [struct.pack(">I", len(body)), kind, body, struct.pack(">I", crc)]
    return b"".join(parts)


def png_header(data: bytes | memoryview) -> tuple[int, ...] | None:
    """Width, height, bit depth and colour type, from a file's first `HEADER_BYTES`; None if it is no PNG."""
    if len(data) < HEADER_BYTES or data[:8] != _SIGNATURE or data[12:16] != b"IHDR":
        return None
    return struct.unpack_from(">IIBB", data, 16)


def _decode_own(data: bytes | memoryview, flags: int) -> np.ndarray | None:
    """The pixels of a sound file laid out exactly as `encode_png` does it; None for any other."""
    if not (header := png_header(data)) or len(data) <= _PIXELS_START - _PIXELS_END or data[37:41] != b"IDAT":
        return None
    width, height, bits, colour_type = header
    row_bytes = width * bits // 8 * (3 if colour_type else 1)
    size = height * (1 + row_bytes)
    if flags not in _DIRECT.get((bits, colour_type), ()) or not height < size <= IMAGE_LIMIT_BYTES:
        return None
    deflated = bytes(data[_PIXELS_START:_PIXELS_END])
    if _assemble(width, height, bits, colour_type, deflated) != bytes(data):
        return None
    inflater = isal_zlib.decompressobj()
    try:
        filtered = np.frombuffer(inflater.decompress(deflated, size + 1), np.uint8)
    except isal_zlib.error:  # type: ignore[misc]  # its stub does not say that it is an exception
        return None
    known = {_NO_FILTER, _UP_FILTER, _AVERAGE_FILTER} if bits == 8 else {_NO_FILTER, _UP_FILTER}
    if (
        not inflater.eof
        or size != len(filtered)
        or not known.issuperset(filtered[:: 1 + row_bytes].tobytes())
    ):
        return None
    rows = _unfilter(filtered.reshape(height, -1), colour_type > 0)
    if colour_type:
        return cv2.cvtColor(rows.reshape(height, width, 3), cv2.COLOR_RGB2BGR)
    return rows.view(">u2").astype(np.uint16) if bits == 16 else rows


@numba.njit(cache=True, nogil=True)
def _unfilter(filtered: np.ndarray, colour: bool) -> np.ndarray:
    rows = np.empty((len(filtered), filtered.shape[1] - 1), np.uint8)
    above = np.zeros(rows.shape[1], np.uint8)
    for y in range(len(rows)):
        source, row, keep = filtered[y, 1:], rows[y], np.uint8(255 if filtered[y, 0] else 0)
        if filtered[y, 0] == _AVERAGE_FILTER and colour:
            red = green = blue = 0
            for x in range(len(row) // 3):
                row[3 * x] = red = (source[3 * x] + ((red + above[3 * x]) >> 1)) & 255
                row[3 * x + 1] = green = (source[3 * x + 1] + ((green + above[3 * x + 1]) >> 1)) & 255
                row[3 * x + 2] = blue = (source[3 * x + 2] + ((blue + above[3 * x + 2]) >> 1)) & 255
        elif filtered[y, 0] == _AVERAGE_FILTER:
            left = 0
            for x in range(len(row)):
                row[x] = left = (source[x] + ((left + above[x]) >> 1)) & 255
        else:
            for x in range(len(row)):
                row[x] = source[x] + (above[x] & keep)
        above = row
    return rows


def decode_image(data: bytes | memoryview, flags: int, what: object) -> np.ndarray:
    """Decode a PNG, a JPEG or the like. `what` names it in the error."""
    if (pixels := _decode_own(data, flags)) is not None:
        return pixels
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            raise DepthrigError(f"{what} is over the limit of pixels for an image") from None
        pixels = None
    if pixels is None:
        raise DepthrigError(f"{what} is not a readable image")
    return pixels


def read_image(path: Path) -> np.ndarray:
    """Any image file as 8-bit BGR."""
    return decode_image(read_bytes(path, IMAGE_LIMIT_BYTES), cv2.IMREAD_COLOR, path)


def read_depth(path: Path) -> np.ndarray:
    """A depth PNG as it is stored: uint16, metres x 256, 0 for no label."""
    depth = decode_image(read_bytes(path, IMAGE_LIMIT_BYTES), cv2.IMREAD_UNCHANGED, path)
    if depth.dtype != np.uint16 or depth.ndim != 2:
        raise DepthrigError(f"{path} is not a depth map: it must be a 16-bit, one-channel PNG")
    return depth
