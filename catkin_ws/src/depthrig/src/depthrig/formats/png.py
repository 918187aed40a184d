"""Standard PNGs, written about four times as fast as libpng writes them: one fixed filter and ISA-L."""

import struct
from pathlib import Path

import cv2
import numpy as np
from isal import isal_zlib

from depthrig.core.errors import DepthrigError
from depthrig.formats.files import read_bytes

IMAGE_LIMIT_BYTES = 256 << 20
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_NO_FILTER, _UP_FILTER = 0, 2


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
    else:
        filtered[:, 0], filtered[0, 1:] = _UP_FILTER, rows[0]
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = struct.pack(">IIBBBBB", width, height, 8 * pixels.itemsize, _COLOUR_TYPES[channels], 0, 0, 0)
    parts = [b"\x89PNG\r\n\x1a\n"]
    for kind, body in (b"IHDR", header), (b"IDAT", isal_zlib.compress(filtered.data, 1)), (b"IEND", b""):
        crc = isal_zlib.crc32(body, isal_zlib.crc32(kind))
        parts += [struct.pack(">I", len(body)), kind, body, struct.pack(">I", crc)]
    return b"".join(parts)


def decode_image(data: bytes | memoryview, flags: int, what: object) -> np.ndarray:
    """Decode a PNG, a JPEG or the like. `what` names it in the error."""
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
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
